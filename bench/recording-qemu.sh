#!/bin/sh
# Stands in for QEMU while the benchmark sets up. It records a cold boot, so that the baseline
# gets the same guest, and adds a monitor from which QEMU's own event times can be read.
set -eu

previous=
for argument; do
    case $previous in
    -kernel)
        cp "$argument" "$BENCH_FOLDER/kernel"
        printf '%s\n' "$@" >"$BENCH_FOLDER/arguments"
        ;;
    -initrd) cp "$argument" "$BENCH_FOLDER/initramfs" ;;
    esac
    previous=$argument
done
exec qemu-system-x86_64 "$@" -qmp "unix:$BENCH_FOLDER/monitor-$$,server=on,wait=off"
