# shellcheck shell=bash
# Sourced after environment.sh, under scripts/simulate: builds tests/sim/runtime.

# cuda_headers MAJOR: prints the folder that holds that CUDA's headers.
cuda_headers() {
    case $1 in
    12) install_wheels cuda-headers-12 --no-deps nvidia-cuda-runtime-cu12==12.8.90 \
        nvidia-cuda-nvcc-cu12==12.8.93 ;;
    13) install_wheels cuda-headers-13 --no-deps nvidia-cuda-runtime==13.0.96 \
        nvidia-cuda-crt==13.0.88 ;;
    *) fail "CUDA $1 is not simulated" ;;
    esac || exit
    echo "$WEIR_TOOLS/cuda-headers-$1"
}

# build_stand_ins FOLDER REAL_LIBRARY...: does nothing if they are there.
build_stand_ins() (
    local folder=$1 name=${2##*/} sources=$WEIR_ROOT/tests/sim/runtime headers include
    mkdir -p "$folder"
    cd "$folder" || exit
    exec 9>lock
    flock 9
    [[ ! -f runtime.so ]] || return 0
    echo "Building a stand-in for $name" >&2
    headers=$(cuda_headers "${name##*.}") || exit
    local compile=(g++ -std=c++17 -O1 -g -fPIC -shared -Wall -Wextra -Werror -I . -I "$sources/../include"
        "-Wl,-z,defs,-z,nodelete")
    for include in "$headers"/nvidia/*/include; do
        compile+=(-isystem "$include")
    done
    nm --dynamic --defined-only "${@:2}" |
        sed -nE 's/.* T ((__)?cu(da|blas)\w+).*/FUNCTION(\1)/p' | sort -u >functions.inc
    echo "$name { global: cuda*; __cuda*; };" >versions
    "${compile[@]}" -o libnvidia-ml.so.1 "$sources/nvml.cpp" "$WEIR_SIM_LIBRARY" || exit
    "${compile[@]}" -o unfinished.so "-Wl,-soname,$name,--version-script,versions" \
        "$sources"/{blas,device,errors,kernels,memory,streams,unsupported}.cpp "$WEIR_SIM_LIBRARY" ||
        exit
    mv unfinished.so runtime.so
)

# stand_ins REAL_RUNTIME [REAL_CUBLAS...]: prints the folder with runtime.so, which exports every
# function of those libraries, and with libnvidia-ml.so.1.
stand_ins() {
    local key
    key=$(cat "${BASH_SOURCE[0]}" "$WEIR_ROOT"/tests/sim/runtime/*.?pp <(stat -Lc '%n %s' "$@") | sha256sum)
    build_stand_ins "$WEIR_BUILD/runtime/${key::16}" "$@" || exit
    echo "$WEIR_BUILD/runtime/${key::16}"
}
