# shellcheck shell=bash
# Installs what is missing on a fresh machine.

LIBRARY_PACKAGES=(
    ca-certificates gcc libc6-dev pkg-config libclang-dev
    libhwloc-dev libudev-dev libpmix-dev libfabric-dev
)
BUILD_PACKAGES=("${LIBRARY_PACKAGES[@]}" openmpi-bin libopenmpi-dev)
# rsmpi's examples build libffi, whose configure script wants a C++ compiler.
TEST_PACKAGES=(
    make g++ hpcc netpipe-openmpi mpich iproute2 shellcheck libjemalloc-dev libmimalloc-dev valgrind
    python3-pip socat
)
# shellcheck disable=SC2034
SLURM_PACKAGES=(slurm-wlm munge)
# shellcheck disable=SC2034
SOFT_ROCE_PACKAGES=(qemu-system-x86 busybox-static kmod ibverbs-providers iproute2)
# shellcheck disable=SC2034
ARM_PACKAGES=(mmdebstrap debian-archive-keyring)

is_installed() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ ^installed ]]
}

# On a cluster sudo is often there, but not for this user.
may_install_packages() {
    command -v apt-get >/dev/null &&
        { ((EUID == 0)) || [[ " $(id --groups --name) " == *' sudo '* ]] || sudo -n true 2>/dev/null; }
}

# Where it cannot install, it names the packages and carries on: they may be there in another form.
install_missing_packages() {
    if ! command -v apt-get >/dev/null; then
        say "Without apt, install your system's equivalents of these yourself: $*"
        return
    fi

    local package missing=()
    for package in "$@"; do
        is_installed "$package" || missing+=("$package")
    done
    ((${#missing[@]} > 0)) || return 0

    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get --quiet --yes -o DPkg::Lock::Timeout=120)
    if ((EUID != 0)); then
        if ! command -v sudo >/dev/null; then
            say "Without sudo, ask an administrator to run: apt-get install ${missing[*]}"
            return
        fi
        apt=(sudo "${apt[@]}")
    fi
    say "Installing ${missing[*]}"
    # One unreachable source fails the update, though the others may have all that is needed.
    "${apt[@]}" update >&2 || say "Some package lists could not be updated"
    "${apt[@]}" install --no-install-recommends "${missing[@]}" >&2 ||
        die "could not install ${missing[*]}; fix apt's error above, or install them as root"
}

require_rust_component() {
    local subcommand=$1 component=$2
    cargo "$subcommand" --version &>/dev/null || rustup component add "$component" ||
        die "cargo $subcommand is missing; install $component for your Rust toolchain"
}

require_cargo() {
    command -v cargo >/dev/null || die "cargo is missing; install Rust from https://rustup.rs"
}

# Arguments name further packages.
# shellcheck disable=SC2120
set_up_for_building() {
    require_cargo
    install_missing_packages "${BUILD_PACKAGES[@]}" "$@"
    choose_open_mpi
}

# Arguments name further packages.
set_up_for_testing() {
    set_up_for_building "${TEST_PACKAGES[@]}" "$@"
    require_rust_component fmt rustfmt
    require_rust_component clippy clippy
}
