#!/bin/busybox sh
# shellcheck shell=dash
# The first process of the emulated host.
set -e
/bin/busybox --install -s /bin
mkdir -p /dev /proc /host /disk /new
mount -t devtmpfs dev /dev
mount -t proc proc /proc
for module in /modules/*.ko; do
    insmod "$module" || true # some are for CPUs other than this
done

mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 root /host
mount /dev/vda /disk
mkdir /disk/upper /disk/work /disk/tmp
mount -t overlay -o lowerdir=/host,upperdir=/disk/upper,workdir=/disk/work root /new

mkdir -p /new/emulated/results /new/emulated/tmp
chmod 1777 /disk/tmp
mount --bind /disk/tmp /new/emulated/tmp
mount -t 9p -o trans=virtio results /new/emulated/results
mount -t sysfs sys /new/sys
mount -t cgroup2 cgroup /new/sys/fs/cgroup
mount -t securityfs security /new/sys/kernel/security
mkdir /dev/shm /dev/pts
mount -t devpts pts /dev/pts
mount -t tmpfs shm /dev/shm
ln -s /proc/self/fd /dev/fd
chmod 666 /dev/kvm /dev/net/tun /dev/fuse
echo 1 >/proc/sys/kernel/yama/ptrace_scope
# At new addresses, the emulator would translate the libraries of each new process again.
echo 0 >/proc/sys/kernel/randomize_va_space
hostname emulated
ip link set lo up
stty -F /dev/hvc0 -onlcr
cp /command /new/emulated/command
mount --move /proc /new/proc
mount --move /dev /new/dev

export TMPDIR=/emulated/tmp RESULTS=/emulated/results
# shellcheck disable=SC2016 # for the next shell
exec switch_root /new /bin/bash -c 'bash /emulated/command </dev/null 2>&1 | cat >/dev/hvc0
    echo ${PIPESTATUS[0]} >$RESULTS/status; sleep 1; echo b >/proc/sysrq-trigger'
