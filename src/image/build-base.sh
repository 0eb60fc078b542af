#!/bin/sh
# Builds the base image and downloads the default kernel from Debian's signed archive.
# ramet embeds this script and runs it in an empty folder, where it leaves base.squashfs and
# kernel.deb. A changed script gives a new cache key. For an image that goes without a kernel, two
# arguments name more packages and Debian's release.
set -eu

umask 022
suite=${2:-bookworm}
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
packages=bash,ca-certificates,curl,git,iproute2,less,mount,netbase,openssh-client,procps
packages=$packages,rsync,sudo,python3,python3-pip,python3-venv,python-is-python3
more=${1:-}

# Prints the host's own apt sources for Debian 12. With none (Ubuntu, or a host that has not
# fetched its lists), mmdebstrap uses Debian's default mirrors.
sources() {
    if [ -n "${RAMET_DEBIAN_SOURCES:-}" ]; then
        printf '%s\n' "$RAMET_DEBIAN_SOURCES" | tr ';' '\n'
        return
    fi
    # shellcheck disable=SC2016 # apt expands these fields.
    apt-get indextargets --format '$(REPO_URI) $(CODENAME)' \
        'Origin: Debian' 'Component: main' 'Identifier: Packages' |
        awk -v suite=bookworm '$2 ~ "^" suite "(-updates|-security)?$" && !seen[$2]++ {
            lines = lines "deb " $0 " main\n"
        }
        END { if (suite in seen && (suite "-security") in seen) printf "%s", lines }'
}

# A proxy goes through the environment, so that it is not recorded in the image.
proxy=
eval "$(apt-config shell proxy Acquire::http::Proxy)"
if [ -n "$proxy" ] && [ "$proxy" != DIRECT ] && [ -z "${http_proxy:-}" ]; then
    export http_proxy="$proxy"
fi

# The package's name changes with each update. apt checks it against the signed index.
fetch_kernel=$(
    cat <<'HOOK'
set -eu
export APT_CONFIG="$MMDEBSTRAP_APT_CONFIG"
name=$(apt-cache pkgnames linux-image-6.12. | grep -E -- '-cloud-amd64-unsigned$' | sort -V | tail -n 1)
if [ -z "$name" ]; then
    echo "E: these apt sources have no linux-image-6.12.*-cloud-amd64-unsigned" >&2
    exit 1
fi
echo "I: downloading $name..." >&2
cd "$1/tmp"
apt-get -qq -o APT::Sandbox::User=root download "$name"
mv linux-image-*.deb kernel.deb
HOOK
)

customize=$(
    cat <<'HOOK'
set -eu
rm -f "$1/tmp/kernel.deb"
chroot "$1" useradd --create-home --uid 1000 --user-group --groups sudo --shell /bin/bash user
if grep -q '^docker:' "$1/etc/group"; then chroot "$1" usermod --append --groups docker user; fi
echo 'user ALL=(ALL:ALL) NOPASSWD: ALL' >"$1/etc/sudoers.d/user"
chmod 0440 "$1/etc/sudoers.d/user"
# A sandbox is disposable, so pip may install outside a virtual environment.
printf '[global]\nbreak-system-packages = true\nroot-user-action = ignore\n' >"$1/etc/pip.conf"
# This folder has access control lists, which squashfs lacks. Without it the journal is kept in /run.
rm -rf "$1/var/log/journal"
# Nothing that describes or authenticates the host stays in the image.
rm -f "$1/etc/hostname" "$1/etc/resolv.conf" "$1/etc/machine-id"
sed -i -E 's,://[^/ ]*@,://,' "$1/etc/apt/sources.list"
HOOK
)

set -- "$suite" -
lines=$(sources | sed -E "s/ bookworm([ -])/ $suite\1/")
if [ -n "$lines" ]; then
    set -- "$@" "$lines"
fi
set -- --customize-hook="$customize" "$@"
if [ -z "$more" ]; then
    set -- --customize-hook="$fetch_kernel" --customize-hook='download /tmp/kernel.deb kernel.deb' "$@"
fi

mmdebstrap --variant=apt --architectures=amd64 --format=tar --keyring="$keyring" \
    --include="$packages${more:+,$more}" \
    --dpkgopt='path-exclude=/usr/share/man/*' \
    --dpkgopt='path-exclude=/usr/share/info/*' \
    --dpkgopt='path-exclude=/usr/share/locale/*/*' \
    --dpkgopt='path-exclude=/usr/share/doc/*' \
    --dpkgopt='path-include=/usr/share/doc/*/copyright' \
    --dpkgopt='path-include=/usr/share/man/man[1-8]' \
    "$@" >base.tar

echo "I: packing the image..." >&2
tar2sqfs --quiet --no-skip --compressor lz4 base.squashfs <base.tar
rm base.tar
