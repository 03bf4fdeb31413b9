#!/usr/bin/env bash
# Checks what wheels/build.sh made, and the other ways to build. docs/development.md has the list.
# Usage: wheels/verify.sh [check ...]; all checks by default. PYTEST_ADDOPTS reaches pytest.
set -euo pipefail
source "$(dirname "$0")/../.ci/environment.sh"
source wheels/toolchains.sh
checkout=$PWD
unset DIST_EXTRA_CONFIG # each build below starts from an archive or a clone

# The tests that compile code skip themselves without Cython.
python .ci/requirements.py test | grep -vE '^(Cython|setuptools)' > "$work/test-tools.txt"
# These get their wheels for a new Python late, and their tests skip themselves too.
grep -vE '^(anndata|astropy|netCDF4|numba|polars)' "$work/test-tools.txt" > "$work/early-tools.txt"
small_test_tools=(hypothesis mpmath pytest threadpoolctl)

# fresh PYTHON PIP_ARGUMENT ...: installs into a new environment, whose interpreter is $python.
fresh() {
    "$1" -m venv --clear "$work/trial"
    python=$work/trial/bin/python
    "$python" -m pip install --no-cache-dir --no-compile "${@:2}"
}

# main_job COMMAND ...: runs outside the checkout.
main_job() {
    (cd "$work" && "$@" "$checkout/wheels/main_job.py")
}

kernel_tests() {
    "$@" -m pytest -q @.ci/kernel-tests.txt
}

# without_compiler PYTHON PIP_ARGUMENT ...: the wheel and the whole suite, with a bare PATH.
without_compiler() {
    fresh "$1" --only-binary :all: wheels/cmix-*x86_64.whl "${@:2}"
    whole_suite
}

whole_suite() {
    main_job env PATH="$work/trial/bin" "$python"
    PATH=$work/trial/bin "$python" -m pytest -q -n 2
}

from_sdist() {
    fresh python wheels/cmix-*.tar.gz "${small_test_tools[@]}"
    main_job "$python"
    kernel_tests "$python"
}

expect() {
    "${@:2}" -c 'import cmix; cmix.show_config()' | grep -E "$1"
}

check_oldest() {
    from_conda oldest python=3.11
    # shellcheck disable=SC2046
    without_compiler "$work/oldest/bin/python" -r "$work/test-tools.txt" \
        $(python .ci/requirements.py floors)
}

check_newest() {
    from_conda newest python
    without_compiler "$work/newest/bin/python" -r "$work/early-tools.txt"
}

check_free_threaded() {
    from_conda free-threaded python-freethreading
    fresh "$work/free-threaded/bin/python" wheels/cmix-*.tar.gz -r "$work/early-tools.txt"
    whole_suite
}

check_git() {
    fresh python "git+file://$checkout"
    main_job "$python"
}

check_serial() {
    CMIX_OPENMP=0 from_sdist
    expect 'OpenMP: +no' "$python"
}

check_clang() {
    CC=clang LDSHARED="clang -shared" from_sdist
}

# The code that MSVC gets: no GNU extension, and a long double of 64 bits.
check_plain_c() {
    CFLAGS="-fgnuc-version=0 -mlong-double-64 -Werror=gnu -Werror=vla" check_clang
}

check_older_cpus() {
    fresh python wheels/cmix-*x86_64.whl "${small_test_tools[@]}"
    # NumPy does not run under qemu's older models, nor OpenBLAS's own kernels for Sandy Bridge.
    # Debian 12's qemu also gets NumPy's AVX2 argsort wrong.
    local plain=(env OPENBLAS_CORETYPE=Nehalem NPY_DISABLE_CPU_FEATURES=X86_V3)
    for model in Haswell:avx2 SandyBridge:baseline; do
        local emulated=("${plain[@]}" qemu-x86_64 -cpu "${model%:*},check=off" "$python")
        expect "vector level: +${model#*:}" "${emulated[@]}"
        main_job "${emulated[@]}"
        kernel_tests "${emulated[@]}"
    done
}

check_aarch64() {
    aarch64_toolchain
    pip install --target "$work/arm-site" --python-version 3.11 --only-binary :all: \
        --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 \
        wheels/cmix-*aarch64.whl "${small_test_tools[@]}"
    local emulated=(env PYTHONPATH="$work/arm-site" qemu-aarch64 -L "$arm_root" -cpu neoverse-n1)
    main_job "${emulated[@]}" "$work/arm-python/bin/python3.11"
    kernel_tests "${emulated[@]}" "$work/arm-python/bin/python3.11"
}

# Compiles and links every module for Windows, where `long` has 32 bits.
check_mingw() {
    CONDA_OVERRIDE_WIN=10 from_conda windows --platform win-64 python=3.11
    pip install --upgrade Cython setuptools
    mkdir "$work/source"
    tar -xf wheels/cmix-*.tar.gz -C "$work/source" --strip-components 1
    (cd "$work/source" && python setup.py --quiet --version)
    find "$work/source/build" -name '*.c' -print0 | xargs -0 -r -n 1 \
        x86_64-w64-mingw32-gcc -shared -O1 -fopenmp -DMS_WIN64 -DPy_LIMITED_API=0x030B0000 \
        -Werror={overflow,incompatible-pointer-types,implicit-function-declaration} \
        -I "$work/windows/include" -I src/cmix/_core -o "$work/module.pyd" "$work/windows/python3.dll"
    test -s "$work/module.pyd"
}

check_configuration() {
    from_conda linters actionlint shellcheck
    PATH=$work/linters/bin:$PATH actionlint
    "$work/linters/bin/shellcheck" --external-sources --exclude SC1091,SC2154 \
        .ci/{run,sanitize,*.sh} wheels/*.sh
    pip install abi3audit cibuildwheel twine
    cibuildwheel --print-build-identifiers --platform linux --archs x86_64,aarch64
    cibuildwheel --print-build-identifiers --platform macos --archs x86_64,arm64
    cibuildwheel --print-build-identifiers --platform windows
    abi3audit --strict wheels/cmix-*.whl
    twine check --strict wheels/cmix-*
    for wheel in wheels/cmix-*.whl; do
        python -m zipfile --list "$wheel" | grep LICENSE.libgomp
    done
}

(($#)) || set -- configuration oldest newest free_threaded git serial clang plain_c mingw \
    older_cpus aarch64
for check; do
    step "$check"
    "check_$check"
done
step "Passed"
