#!/bin/bash
# Runs a command once for each VMM, on KVM: this host's, or else that of an emulated host.
# Firecracker is among them if RAMET_FIRECRACKER names it. RAMET_TEST_VMMS overrides the list.
set -euo pipefail

here=$(dirname "$(realpath "$0")")
vmms=${RAMET_TEST_VMMS:-qemu${RAMET_FIRECRACKER:+ firecracker}}
[ -z "${RAMET_FIRECRACKER:-}" ] || RAMET_FIRECRACKER=$(realpath -e "$RAMET_FIRECRACKER")
launcher=()

if ! grep -qwE 'vmx|svm' /proc/cpuinfo || [ ! -w /dev/kvm ]; then
    echo "This host offers no KVM, so an emulated one is used. It is some 10 times slower." >&2
    "$here/../../scripts/install-packages.sh" kvm
    # It has no network, so the image and the kernel go into the cache now.
    home=$(mktemp -d)
    trap 'rm -rf "$home"' EXIT
    RAMET_HOME=$home RAMET_ACCEL=tcg "$RAMET" setup || failed=1
    RAMET_HOME=$home "$RAMET" shutdown >/dev/null
    [ -z "${failed:-}" ]
    launcher=("$here/emulated-host.sh")
    export RAMET_TEST_EMULATED=1
fi

for vmm in $vmms; do
    echo "== $vmm on KVM" >&2
    RAMET_VMM=$vmm RAMET_ACCEL=kvm "${launcher[@]}" "$@" || failed=1
done
exit "${failed:-0}"
