# shellcheck shell=bash
# Sourced by the checks: enters the checkout and a new virtual environment, removed on exit.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Only the installed cmix may be imported, and no object file of an earlier build may enter it.
unset PYTHONPATH
export DIST_EXTRA_CONFIG=$work/build.cfg
printf '[build]\nbuild_base = %s\n' "$work/build" > "$DIST_EXTRA_CONFIG"

"${PYTHON:-python3}" -m venv "$work/venv"
# shellcheck disable=SC1091
source "$work/venv/bin/activate"
export PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_QUIET=1

step() {
    printf '\n== %s (at %d s)\n' "$1" "$SECONDS"
}
