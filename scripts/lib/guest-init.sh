#!/bin/busybox sh
# shellcheck shell=dash
# Process 1 of the guest of scripts/with-soft-roce. A failure here ends the guest.
set -eu
/bin/busybox --install -s /bin

for module in /modules/*; do insmod "$module"; done

mount -t 9p -o trans=virtio,msize=512000,ro,cache=loose host /host
mount -t proc proc /host/proc
mount -t sysfs sysfs /host/sys
mount -t devtmpfs devtmpfs /host/dev
mount -t tmpfs tmpfs /host/run
mkdir /host/dev/shm /host/dev/pts /host/run/tmp /host/run/exchange
mount -t devpts devpts /host/dev/pts
mount -t 9p -o trans=virtio exchange /host/run/exchange
ln -s /proc/self/fd /host/dev/fd

# libfabric's verbs provider finds nothing unless localhost has an address.
hostname guest
echo '127.0.0.1 localhost guest' >/hosts
mount --bind /hosts /host/etc/hosts

ip link set lo up
ip link set dummy0 name eth0
ip address add 10.1.0.1/24 dev eth0
ip link set eth0 up
chroot /host /bin/sh -c 'rdma link add rxe0 type rxe netdev eth0'
ulimit -l unlimited
# With the default, ofi_rxm asks for a longer completion queue than Soft-RoCE has.
export FI_UNIVERSE_SIZE=4

cd /host/run/exchange
status=0
chroot /host /bin/bash /run/exchange/command </host/dev/null >stdout 2>stderr || status=$?
echo $status >status
poweroff -f
