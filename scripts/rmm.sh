# shellcheck shell=bash
# Sourced after environment.sh: RMM's wheels by version, and compiling against them.

# rmm_folder VERSION: prints where that RMM and its logger are, installing them first if necessary.
rmm_folder() {
    local logger
    case $1 in
    25.10) logger=0.1.19 ;;
    25.12 | 26.4) logger=0.2.3 ;;
    26.10)
        need rmm
        echo "$WEIR_RMM_WHEELS"
        return
        ;;
    *) fail "unknown RMM version '$1'" ;;
    esac
    install_wheels "rmm-$1" --no-deps "librmm-cu13==$1.0" "rapids-logger==$logger" || exit
    echo "$WEIR_TOOLS/rmm-$1"
}

# strictly COMPILER ARGUMENT...: compiles against the Weir in $WEIR_PREFIX, with warnings as errors.
strictly() {
    local warnings=(-Wall -Wextra -Werror)
    if [[ $1 == nvcc ]]; then
        warnings=("-Xcompiler=-Wall,-Wextra,-Werror" --Werror=all-warnings -x cu -cudart shared
            "-arch=${WEIR_CUDA_ARCHITECTURE:-sm_75}")
    fi
    "$1" -I "$WEIR_PREFIX/include" "${warnings[@]}" "${@:2}"
}

# with_rmm COMPILER VERSION OUTPUT ARGUMENT...: compiles and links against Weir and that RMM.
with_rmm() {
    local wheels toolkit folder options=()
    wheels=$(rmm_folder "$2") || exit
    toolkit=$(dirname "$(dirname "$(realpath "$(command -v nvcc)")")")
    case $2 in
    25.*) options+=(-std=c++17 -DLIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
        -DRMM_ENABLE_LEGACY_MR_INTERFACE) ;;
    26.4) options+=(-std=c++17) ;;
    *) options+=(-std=c++20) ;;
    esac
    # RMM's own copy of CCCL must come before the toolkit's, which nvcc adds.
    for folder in "$wheels"/{librmm/include{,/rapids},rapids_logger/include} "$toolkit/include"; do
        options+=(-isystem "$folder")
    done
    for folder in "$WEIR_PREFIX/lib" "$wheels"/{librmm,rapids_logger}/lib64 "$toolkit/lib64"; do
        options+=(-L "$folder" -Xlinker -rpath -Xlinker "$folder")
    done
    strictly "$1" "${options[@]}" -o "$3" "${@:4}" -Xlinker --no-as-needed \
        -lweir -lrmm -lrapids_logger -lcudart
}

# with_weir COMPILER OUTPUT ARGUMENT...: compiles and links against Weir alone.
with_weir() {
    strictly "$1" -std=c++17 -o "$2" "${@:3}" -L "$WEIR_PREFIX/lib" \
        -Xlinker -rpath -Xlinker "$WEIR_PREFIX/lib" -lweir -ldl
}

# Prints the name of a clang that can read RMM's headers, which takes version 16.
recent_clang() {
    local name
    for name in clang++ clang++-{22..16}; do
        if command -v "$name" >/dev/null && (($("$name" -dumpversion | cut -d . -f 1) >= 16)); then
            echo "$name"
            return
        fi
    done
    return 1
}
