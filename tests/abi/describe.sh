# shellcheck shell=bash
# Sourced by scripts/checks/abi and scripts/freeze-abi.

# as_released HEADER: copies C from standard input, less the members that have been added since
# HEADER at the end of each struct that opens with struct_size.
as_released() {
    awk 'FNR == 1 { file++ }
        /^typedef struct [a-z_]+ \{$/ { name = $3; members = 0; print_if_second(); next }
        /^\}/ { name = "" }
        name && !members { grows = /struct_size;/ }
        name && file == 2 && grows && name in released && members >= released[name] { next }
        name && /;$/ { members++; if (file == 1) released[name] = members }
        { print_if_second() }
        function print_if_second() { if (file == 2) print }' <(cc -E -P "$1") -
}

# describe_abi HEADER [RELEASED_HEADER]: prints abidw's description of the functions and types that
# HEADER declares, with the structs that may grow cut to their released members.
#
# It describes a C library of empty functions made from the header. The real library's debug
# information has Rust's private types behind the opaque handles, and those are free to change.
# The header test ties the header to the Rust source, and the package check ties it to the exports.
describe_abi() (
    local header released folder
    header=$(realpath "$1") released=$(realpath "${2:-$1}")
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    cd "$folder" || exit
    cc -E -P "$header" | as_released "$released" | sed -zE 's/(\bweir_\w+\([^;{}]*\));/\1 { __builtin_trap(); }/g' >weir.c
    cc -g -shared -fPIC weir.c -o libweir.so
    abidw --no-architecture --no-corpus-path --no-comp-dir-path --no-show-locs --no-elf-needed \
        --no-parameter-names --drop-undefined-syms --type-id-style hash libweir.so
)

# constants_of HEADER: its constants, but for the version.
constants_of() {
    cc -E -dM "$1" | grep '^#define WEIR_' | grep -v '^#define WEIR_VERSION ' | sort
}
