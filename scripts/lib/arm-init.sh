#!/bin/bash
# Process 1 of the guest of scripts/test-arm. When it exits, the guest ends.
set -eu
# It sets ROOT, ARM and PAGE.
# shellcheck source=/dev/null
source /etc/arm-init
export PATH=$ARM/prefix/bin:/usr/sbin:/usr/bin:/sbin:/bin HOME=/tmp CARGO_TARGET_DIR=/tmp/target
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1 OMPI_MCA_oob_tcp_if_include=lo

mount -t proc proc /proc
mount -t sysfs sysfs /sys
for folder in /tmp /run /dev/shm; do mount --mkdir -t tmpfs tmpfs $folder; done
mount --mkdir -t devpts devpts /dev/pts
for tag in ROOT ARM; do mount --mkdir -t 9p -o trans=virtio,msize=512000,cache=loose,ro $tag "${!tag}"; done
mount -t tmpfs tmpfs "$ARM/aarch64-unknown-linux-gnu/tmp"
ln -s /proc/self/fd /dev/fd
hostname guest
ip link set lo up
cd "$ROOT/btl"

failures=0
try() {
    echo "==> $*"
    "$@" </dev/null || { echo "FAILED: $*" && failures=$((failures + 1)); }
}

try grep --quiet --max-count=1 "^KernelPageSize: *$((PAGE / 1024)) kB" /proc/self/smaps
for test in "$ARM"/prefix/tests/*; do
    try "$ROOT/scripts/as-user" "$(realpath "$test")" --test-threads=2 --color=never --skip valgrind
done
job=(bytelane run --oversubscribe --timeout 600 --mca pml bytelane -x BYTELANE_INTERFACES=lo)
cd "$ARM/prefix/programs"
try "${job[@]}" -n 2 sizes
try "${job[@]}" -n 2 datatypes
try "${job[@]}" -n 3 random_messages 0 2
try "${job[@]}" -n 2 window_transfers create world
try "${job[@]}" -n 4 collective_kinds 1
try "${job[@]}" -n 3 -x BYTELANE_SHARED_MEMORY=off -x BYTELANE_FABRIC=on random_messages 2 1
((failures > 0)) || echo "All passed with pages of $PAGE bytes"
# The console is written in the background.
sleep 1
