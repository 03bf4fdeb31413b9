# shellcheck shell=bash disable=SC2154
# Sourced after .ci/environment.sh: compilers and interpreters from conda-forge, put in $work.

# from_conda NAME [OPTION ...] PACKAGE ...
from_conda() {
    [[ -d $work/$1 ]] ||
        micromamba create --quiet --yes --prefix "$work/$1" --channel conda-forge "${@:2}"
}

# An Arm compiler and Python, with $arm_tools as the prefix of gcc, and $arm_root as its glibc.
aarch64_toolchain() {
    from_conda arm-gcc gcc_linux-aarch64=14 sysroot_linux-aarch64=2.28
    CONDA_OVERRIDE_GLIBC=2.28 from_conda arm-python --platform linux-aarch64 python=3.11
    export arm_tools=$work/arm-gcc/bin/aarch64-conda-linux-gnu-
    export arm_root=$work/arm-gcc/aarch64-conda-linux-gnu/sysroot
}
