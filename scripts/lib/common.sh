# shellcheck shell=bash
# What every script starts with: strict mode, the folders, and Open MPI's tools.

set -euo pipefail

ROOT=$(CDPATH='' cd -- "$(dirname -- "${BASH_SOURCE[0]}")/../.." && pwd)
CARGO_TARGET_DIR=$(realpath --canonicalize-missing -- "${CARGO_TARGET_DIR:-$ROOT/target}")
export CARGO_TARGET_DIR

# rustup adds this folder to the PATH of login shells only.
command -v cargo >/dev/null || PATH=$PATH:${CARGO_HOME:-$HOME/.cargo}/bin

say() {
    printf '==> %s\n' "$*" >&2
}

step() {
    say "$*"
    "$@"
}

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# Prints the comment at the top of the calling script, and exits with the given status.
usage() {
    sed -n '2,/^$/s/^# \{0,1\}//p' "$0" >&$(($1 == 0 ? 1 : 2))
    exit "$1"
}

# A tool of the Open MPI that MPICC, the PATH or pkg-config leads to. On Debian the plain name may
# belong to MPICH, so the suffixed one comes first.
open_mpi_tool() {
    local sibling
    sibling=$(command -v "${MPICC:-ompi_info}" || echo "$(pkg-config --variable=prefix ompi 2>/dev/null)/bin/")
    command -v "${sibling%/*}/$1.openmpi" || command -v "${sibling%/*}/$1" || echo "$1"
}

# The build scripts of rsmpi and of the component read MPICC.
choose_open_mpi() {
    export MPIRUN=${MPIRUN:-$(open_mpi_tool mpirun)}
    export MPICC=${MPICC:-$(open_mpi_tool mpicc)}
}

# The value under a key of ompi_info's, such as path:libdir. Further arguments go to ompi_info.
open_mpi_fact() {
    "$(open_mpi_tool ompi_info)" --parsable "${@:2}" | sed --quiet "s/^$1://p"
}

# Empty unless MPICC is an Open MPI's.
open_mpi_version() {
    "$MPICC" --showme:version 2>&1 | sed --quiet 's/.*Open MPI \([0-9.]*\).*/\1/p' || true
}

# Open MPI 5's mpirun would hand the short name on to PMIx, which then loses its own components.
component_path_variable() {
    local project=opal_
    [[ $(open_mpi_version) != 4.* ]] || project=''
    echo "OMPI_MCA_${project}mca_base_component_path"
}

# Setting mca_base_component_path replaces the default, so Open MPI's own folder must be in it.
component_path() {
    local prefix=$1 own_components
    own_components=$(open_mpi_fact path:pkglibdir --path pkglibdir) ||
        die "ompi_info failed; put Open MPI's bin folder on the PATH"
    echo "$prefix/lib/openmpi:$own_components"
}

# shellcheck source=scripts/lib/filters.sh
source "$ROOT/scripts/lib/filters.sh"
# shellcheck source=scripts/lib/setup.sh
source "$ROOT/scripts/lib/setup.sh"
