#!/usr/bin/env bash
# Builds the sdist, and from it a manylinux_2_28 wheel that holds its OpenMP runtime, in wheels/.
# Usage, on x86-64 Linux with micromamba: wheels/build.sh [x86_64 | aarch64]
set -euo pipefail
source "$(dirname "$0")/../.ci/environment.sh"
source wheels/toolchains.sh
architecture=${1:-x86_64}

step "Tools"
pip install auditwheel build
from_conda patchelf patchelf
case $architecture in
    x86_64)
        # The system's compiler would tie the wheel to the system's newer glibc.
        from_conda gcc gcc_linux-64=14 sysroot_linux-64=2.28
        tools=$work/gcc/bin/x86_64-conda-linux-gnu-
        root=$work/gcc/x86_64-conda-linux-gnu/sysroot
        export AUDITWHEEL_PLAT=manylinux_2_28_x86_64
        ;;
    aarch64)
        aarch64_toolchain
        tools=$arm_tools root=$arm_root
        export CPPFLAGS=-I$work/arm-python/include/python3.11 _PYTHON_HOST_PLATFORM=linux-aarch64
        ;;
    *)
        echo "The architecture must be x86_64 or aarch64, not $architecture" >&2
        exit 2
        ;;
esac

step "Build"
CC=${tools}gcc LDSHARED="${tools}gcc -shared -s" CFLAGS="-fwrapv -DNDEBUG" \
    python -m build --quiet --outdir "$work/dist"

step "Bundle OpenMP"
openmp=$(dirname "$(realpath "$("${tools}gcc" -print-file-name=libgomp.so)")")
PATH=$work/patchelf/bin:$PATH auditwheel repair --ldpaths "$openmp:$root/lib64" \
    --wheel-dir "$work/repaired" "$work"/dist/*.whl

rm -f wheels/cmix-*.tar.gz wheels/cmix-*"$architecture".whl
mv "$work"/dist/*.tar.gz "$work"/repaired/*.whl wheels/
ls wheels/cmix-*
