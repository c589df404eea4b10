# shellcheck shell=bash
# Sourced by scripts/checks/abi and scripts/freeze-abi.

# describe_abi HEADER: prints abidw's description of the functions and types that HEADER declares.
#
# It describes a C library of empty functions made from the header. The real library's debug
# information has Rust's private types behind the opaque handles, and those are free to change.
# The header test ties the header to the Rust source, and the package check ties it to the exports.
describe_abi() (
    local header folder
    header=$(realpath "$1")
    folder=$(mktemp -d)
    trap 'rm -rf "$folder"' EXIT
    cd "$folder" || exit
    cc -E -P "$header" | sed -zE 's/(\bweir_\w+\([^;{}]*\));/\1 { __builtin_trap(); }/g' >weir.c
    cc -g -shared -fPIC weir.c -o libweir.so
    abidw --no-architecture --no-corpus-path --no-comp-dir-path --no-show-locs --no-elf-needed \
        --no-parameter-names --drop-undefined-syms --type-id-style hash libweir.so
)

# constants_of HEADER: its constants, but for the version.
constants_of() {
    cc -E -dM "$1" | grep '^#define WEIR_' | grep -v '^#define WEIR_VERSION ' | sort
}
