#!/bin/bash
# Runs a command on an emulated machine that has a working /dev/kvm, since QEMU emulates AMD-V.
# It sees this machine's files through an overlay, has no network, and gives root to the command.
# TMPDIR there is on XFS. Files written to $RESULTS there appear in $RESULTS here.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
kept=${XDG_CACHE_HOME:-$HOME/.cache}/ramet/kvm-host-$(cksum <"$0" | cut -d" " -f1)
export PATH=$PATH:/usr/sbin:/sbin
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

# Debian's general kernel, because the cloud one lacks 9p.
fetch_kernel() {
    local package release
    package=$(apt-cache pkgnames linux-image-6.12. | grep -E '[0-9]-amd64-unsigned$' | sort -V | tail -n 1) ||
        { echo "$0: apt offers no 6.12 kernel; this needs Debian 12's sources" >&2 && exit 1; }
    (cd "$work" && apt-get -qq -o APT::Sandbox::User=root download "$package")
    dpkg-deb -x "$work"/*.deb "$work/package"
    [ -e "$work/package/lib" ] || ln -s usr/lib "$work/package/lib"
    release=$(ls "$work/package/lib/modules")
    depmod -b "$work/package" "$release"

    mkdir -p "$kept/modules"
    modprobe -d "$work/package" -S "$release" --show-depends --all \
        crc32c_generic virtio_pci virtio_blk virtio_console 9pnet_virtio 9p overlay xfs ext4 loop tun veth \
        fuse kvm-amd |
        awk '$1 == "insmod" && !seen[$2]++ { printf "%02d %s\n", n++, $2 }' |
        while read -r number module; do xz -dcf "$module" >"$kept/modules/$number.ko"; done
    cp "$work"/package/boot/vmlinuz-* "$kept/vmlinuz"
    rm -rf "$work/package" "$work"/*.deb
}
[ -e "$kept/vmlinuz" ] || fetch_kernel

mkdir -p "$work/initramfs/bin" "$work/results"
cp -r "$kept/modules" "$work/initramfs"
cp /bin/busybox "$work/initramfs/bin"
cp "$here/init.sh" "$work/initramfs/init"
{
    printf 'cd %q\n' "$PWD"
    for name in PATH HOME XDG_CACHE_HOME "${!RAMET@}"; do
        [ -z "${!name:-}" ] || printf 'export %s=%q\n' "$name" "${!name}"
    done
    printf '%q ' "$@"
} >"$work/initramfs/command"
(cd "$work/initramfs" && find . | /bin/busybox cpio -o -H newc >../initramfs.cpio 2>/dev/null)
truncate -s 100G "$work/disk"
mkfs.xfs -q "$work/disk"

# With a nested guest, QEMU 7.2 can lose a timer's interrupt, and then delivers it only with the next
# one, of which an idle machine has none. So a key is pressed every second, for as long as this runs.
mkfifo "$work/keys.in"
ln -s /dev/null "$work/keys.out"
while [ -d "$work" ] && kill -0 $$; do echo sendkey shift && sleep 1; done 1<>"$work/keys.in" 2>/dev/null &

results=${RESULTS:-$work/results}
# One CPU: see "Backends" in docs/architecture.md.
qemu-system-x86_64 -nodefaults -no-user-config -no-reboot -display none -machine q35 -m "${MEMORY:-6G}" \
    -accel tcg,thread=single -cpu EPYC,+svm,+npt,check=off \
    -kernel "$kept/vmlinuz" -initrd "$work/initramfs.cpio" \
    -append 'console=ttyS0 panic=-1 mitigations=off clearcpuid=cx16 tsc=reliable no_timer_check' \
    -serial "file:$work/console" -monitor "unix:$work/monitor,server=on,wait=off" -monitor "pipe:$work/keys" \
    -chardev stdio,id=output,signal=on -device virtio-serial -device virtconsole,chardev=output \
    -drive "file=$work/disk,format=raw,if=virtio,cache=unsafe,discard=unmap" \
    -virtfs local,path=/,mount_tag=root,security_model=none,readonly=on,multidevs=remap \
    -virtfs "local,path=${results//,/,,},mount_tag=results,security_model=none" \
    </dev/null 2> >(grep -v "TCG doesn't support" >&2)

if [ ! -s "$results/status" ]; then
    echo "$0: the emulated host ended early. Its console:" >&2
    tail -n 60 "$work/console" >&2
    exit 1
fi
status=$(cat "$results/status")
rm "$results/status"
exit "$status"
