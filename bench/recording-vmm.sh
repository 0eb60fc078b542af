#!/bin/sh
# Stands in for the VMM while the benchmark sets up. It records a cold boot, so that the baseline
# gets the same guest.
set -eu

keep() {
    install -m 600 "$2" "$BENCH_FOLDER/$1"
}

previous=
for argument; do
    case $previous in
    -kernel)
        keep kernel "$argument"
        printf '%s\n' "$@" >"$BENCH_FOLDER/arguments"
        ;;
    -initrd) keep initramfs "$argument" ;;
    --api-sock)
        # See src/vmm/firecracker/fc_config.h.
        if [ -s /proc/self/fd/9 ]; then
            keep kernel /proc/self/fd/9
            keep initramfs /proc/self/fd/10
        fi
        ;;
    esac
    previous=$argument
done
exec "$BENCH_VMM" "$@"
