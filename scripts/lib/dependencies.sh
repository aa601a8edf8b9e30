# shellcheck shell=bash
# Finds what the build needs, wherever a user without root may have put it.

# Puts a prefix's libraries before the system's.
search_prefix() {
    export PKG_CONFIG_PATH=$1/lib/pkgconfig:$1/lib64/pkgconfig${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
    command -v pkg-config >/dev/null || PATH=$PATH:$1/bin
    if [[ -z ${LIBCLANG_PATH-} ]] && compgen -G "$1/lib/libclang.so*" >/dev/null; then
        # The library alone lacks stddef.h and its like. The C compiler's serve.
        export LIBCLANG_PATH=$1/lib
        BINDGEN_EXTRA_CLANG_ARGS+=" -idirafter $(cc -print-file-name=include)"
        export BINDGEN_EXTRA_CLANG_ARGS
    fi
}

# These are the places where bindgen looks.
has_libclang() {
    local folders
    IFS=: read -ra folders <<<"${LD_LIBRARY_PATH-}:$(llvm-config --libdir 2>/dev/null)"
    [[ ${LIBCLANG_PATH-} || $(find "${folders[@]}" /usr/{,local/}lib* /usr/local/llvm* -maxdepth 3 \
        \( -name 'libclang.so*' -o -name 'libclang-[0-9]*.so*' \) -print -quit 2>/dev/null) ]]
}

has_library() {
    pkg-config --libs "$1" &>/dev/null
}

# Prints conda-forge's packages for what is missing. Its later libfabric packages have no headers.
missing_dependencies() {
    command -v pkg-config >/dev/null || echo pkg-config
    has_libclang || echo libclang
    has_library 'hwloc >= 2.5' || echo libhwloc
    has_library 'libfabric >= 1.17' || echo libfabric=1.22
}

require_dependencies() {
    local missing remedies=''
    if may_install_packages && { [[ $(missing_dependencies) ]] || ! has_library pmix; }; then
        install_missing_packages "${LIBRARY_PACKAGES[@]}"
    fi
    command -v cc >/dev/null || die "there is no C compiler named cc; load or install gcc"
    missing=$(missing_dependencies)
    [[ -z $missing ]] || remedies+="
  Run this, and then add --dependencies ~/bytelane-dependencies:
    micromamba create --prefix ~/bytelane-dependencies --channel conda-forge ${missing//$'\n'/ }"
    has_library pmix || remedies+="
  For PMIx's headers, add --open-mpi-source with $(open_mpi_tarball)."
    [[ -z $remedies ]] || die "the build lacks libraries or their headers. Without root:$remedies
With root, on Debian: apt-get install ${LIBRARY_PACKAGES[*]}"
    # pkg-config names a library's folder unless that is the system's.
    [[ $(pkg-config --libs-only-L hwloc) != *-L* ]] || link_private_hwloc
}

# hwloc is the one library that is linked. Its crate would also link what hwloc needs, which takes
# those libraries' development files, so it is given a description that has hwloc alone.
link_private_hwloc() {
    local libraries includes version folder=$CARGO_TARGET_DIR/private-hwloc
    libraries=$(pkg-config --variable=libdir hwloc)
    includes=$(pkg-config --variable=includedir hwloc)
    version=$(pkg-config --modversion hwloc)
    mkdir --parents -- "$folder"
    printf '%s\n' 'Name: hwloc' 'Description: Shared only' "Version: $version" \
        "Cflags: -I$includes" "Libs: -L$libraries -lhwloc" >"$folder/hwloc.pc"
    export PKG_CONFIG_PATH=$folder${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
    export RUSTFLAGS="${RUSTFLAGS-} -Clink-arg=-Wl,-rpath,$libraries"
}
