# shellcheck shell=bash
# Readies the build of the component for the Open MPI of MPICC, and checks the result.

open_mpi_tarball() {
    local version
    version=$(open_mpi_version)
    echo "openmpi-${version:-5.0.7}.tar.bz2, from https://www.open-mpi.org/software/"
}

# Whether the Open MPI to use is the system's, and a part of it is not installed.
lacks_system_open_mpi() {
    [[ $(open_mpi_tool ompi_info) =~ ^(/usr/bin/|/bin/)?ompi_info$ ]] && ! is_installed libopenmpi-dev
}

# A private Open MPI often brings its own hwloc, PMIx and libfabric, which are the ones to use.
search_open_mpis_prefix() {
    local prefix
    [[ $(open_mpi_version) ]] || return 0
    prefix=$(open_mpi_fact path:prefix --path prefix)
    [[ $prefix == /usr ]] || search_prefix "$prefix"
}

source_version() {
    sed --quiet --regexp-extended 's/^(major|minor|release)=([0-9]+).*/\2/p' "$1/VERSION" | paste -sd.
}

# Only headers are read, so the source need not be configured.
use_open_mpi_source() {
    local tree=$1 installed found
    installed=$(open_mpi_version)
    if [[ ! -d $1 ]]; then
        tree=$CARGO_TARGET_DIR/open-mpi-source/${1##*/}
        mkdir --parents -- "$tree"
        tar --extract --force-local --file="$1" --directory="$tree" --strip-components=1 \
            --no-same-owner --wildcards '*/VERSION' '*.h' '*.h.in' ||
            die "$1 is not Open MPI's source; get $(open_mpi_tarball)"
    fi
    [[ -f $tree/VERSION && -f $tree/opal/mca/btl/btl.h ]] ||
        die "$1 is not Open MPI's source; get $(open_mpi_tarball)"
    found=$(source_version "$tree")
    [[ $found == "${installed:-$found}" ]] ||
        die "$1 is Open MPI $found, but $MPICC is $installed; get $(open_mpi_tarball)"
    has_library pmix || use_bundled_pmix "$tree"
    [[ $installed ]] || return 0
    export OPEN_MPI_SOURCE=$tree OPEN_MPI_DEBUG=0
    [[ $(open_mpi_fact option:debug --config) != yes ]] || OPEN_MPI_DEBUG=1
}

# A release has PMIx's source too. Its ABI is stable, and the library that loads is the launcher's.
use_bundled_pmix() {
    local bundled=$1/3rd-party/openpmix headers=$CARGO_TARGET_DIR/open-mpi-source/pmix-for-${1##*/}
    [[ -d $bundled ]] || bundled=$1/opal/mca/pmix/pmix3x/pmix
    [[ -f $bundled/include/pmix.h ]] || return 0
    if [[ ! -f $headers/pmix.pc ]]; then
        mkdir --parents -- "$headers"
        # The one template compiles as it is, and nothing that is bound depends on the other.
        cp -- "$bundled"/include/*.h "$headers"
        cp -- "$bundled/include/pmix_common.h.in" "$headers/pmix_common.h"
        touch -- "$headers/pmix_version.h"
        printf '%s\n' "libdir=$("$MPICC" --showme:libdirs 2>/dev/null | cut -d' ' -f1)" 'Name: pmix' \
            'Description: Headers only' "Version: $(source_version "$bundled")" \
            "Cflags: -I${headers// /\\ }" >"$headers/pmix.pc"
    fi
    export PKG_CONFIG_PATH=$headers${PKG_CONFIG_PATH:+:$PKG_CONFIG_PATH}
}

# Fails, and prints why, if the component cannot be built.
check_open_mpi() {
    local version folder
    version=$(open_mpi_version)
    case $version in
        4.1.* | 5.0.*) ;;
        '') echo "no Open MPI was found. Put its bin folder on the PATH, or pass --without-open-mpi" && return 1 ;;
        *) echo "it needs Open MPI 4.1 or 5.0, and $MPICC is $version" && return 1 ;;
    esac
    [[ -z ${OPEN_MPI_SOURCE-} ]] || return 0
    for folder in $("$MPICC" --showme:incdirs) "$(open_mpi_fact path:incdir --path incdir)"; do
        [[ ! -f $folder/opal_config.h && ! -f $folder/openmpi/opal_config.h ]] || return 0
    done
    echo "this Open MPI has no internal headers. Get $(open_mpi_tarball), and run this again with" \
        "--open-mpi-source and that file"
    return 1
}

# Has Open MPI load the component, which then compares its version and its structs with the
# library's. Fails, and prints why, if it is refused.
try_component() {
    local trial output
    trial=$(mktemp --directory)
    install -D -- "$1" "$trial/lib/openmpi/mca_btl_bytelane.so"
    output=$(OMPI_MCA_opal_mca_base_component_path=$(component_path "$trial") \
        OMPI_MCA_mca_base_component_show_load_errors=1 \
        "$(open_mpi_tool ompi_info)" --parsable --param btl bytelane 2>&1) || true
    rm --recursive -- "$trial"
    [[ $output != *:param:btl_bytelane_* ]] || return 0
    echo "Open MPI refused it: $(grep bytelane <<<"$output" || echo "$output")"
    return 1
}
