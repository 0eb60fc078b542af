#!/bin/bash
# Usage: debian13.sh FOLDER [COMMAND...]
# Runs `make test`, or the command, on this checkout in a Debian 13 root. It needs root.
# The root is made in FOLDER from this host's Debian mirror, and later runs reuse it.
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/..")

# A chroot may not create user namespaces, which the jail needs. So this pivots instead.
if [ "${1:-}" = --inside ]; then
    root=$2
    shift 2
    mount --bind "$root" "$root"
    cd "$root"
    mkdir -p checkout build host
    mount --bind -o ro "$checkout" checkout
    for folder in dev proc sys; do mount --rbind "/$folder" "$folder"; done
    pivot_root . host
    umount -l /host
    cd /checkout
    exec env -i PATH=/usr/sbin:/usr/bin HOME=/root LANG=C.UTF-8 BUILD=/build \
        PYTHONDONTWRITEBYTECODE=1 RAMET_TEST_CACHE=/var/cache/ramet-tests \
        RAMET_DEBIAN_SOURCES="$RAMET_DEBIAN_SOURCES" "$@"
fi

root=$(realpath -m "${1:?usage: $0 FOLDER [COMMAND...]}")
shift
[ $# -gt 0 ] || set -- make test

# The guests' image is Debian 12 on any host, so the root gets this host's sources for that.
# shellcheck disable=SC2016 # apt expands these fields.
sources=$(apt-get indextargets --format 'deb $(REPO_URI) $(CODENAME) main' \
    'Origin: Debian' 'Component: main' 'Identifier: Packages' | grep ' bookworm' | sort -u) ||
    { echo "$0: this needs a Debian 12 host whose package lists are fetched" >&2 && exit 1; }
export RAMET_DEBIAN_SOURCES=${sources//$'\n'/;}

if [ ! -e "$root/usr/bin/make" ]; then
    mmdebstrap --variant=apt --include=make,mount,ca-certificates trixie "$root" \
        "${sources//bookworm/trixie}"
fi
install -d -o nobody "$root/var/cache/ramet-tests"
exec unshare --mount "$checkout/tests/debian13.sh" --inside "$root" "$@"
