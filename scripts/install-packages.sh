#!/bin/sh
# Installs the Debian packages of the named groups that are missing. Only this needs root.
# With --list first, it prints all of them instead.
set -eu

packages_of() {
    case $1 in
    build)
        echo gcc libc6-dev meson ninja-build pkg-config libarchive-dev libglib2.0-dev \
            libgnutls28-dev libjansson-dev libmicrohttpd-dev libpython3-dev libseccomp-dev \
            libfuse3-dev libslirp-dev libsqlite3-dev libssh-dev libssl-dev libxxhash-dev \
            libzstd-dev zlib1g-dev node-xterm
        # Any flavour of libcurl will do, and they exclude each other.
        pkg-config --exists libcurl 2>/dev/null || echo libcurl4-openssl-dev
        pkg-config --exists libblake3 2>/dev/null || echo librust-blake3-dev
        ;;
    run)
        echo qemu-system-x86 e2fsprogs mmdebstrap squashfs-tools-ng debian-archive-keyring gpg \
            kmod uidmap fakeroot fakechroot git openssh-client
        ;;
    test)
        echo libcmocka-dev python3-pytest python3-pytest-xdist python3-yaml qemu-utils b3sum strace curl \
            iproute2 openssl docker-registry skopeo umoci busybox-static musl-tools zstd \
            apache2-utils dpkg-dev man-db python3-pip python3-docker rsync
        ;;
    fuzz) echo clang libclang-rt-dev llvm python3 ;;
    cluster) echo etcd-server etcd-client ;;
    deb) echo dpkg-dev ;;
    clients) echo python3-venv ;;
    browser) echo chromium fonts-dejavu-core ;;
    kvm) echo busybox-static systemd xfsprogs xz-utils ;;
    lint)
        echo clang-format clang-tidy shellcheck mypy python3-venv
        command -v npm >/dev/null || echo npm
        ;;
    *)
        echo "$0: unknown group '$1'" >&2
        exit 2
        ;;
    esac
}

if [ "${1:-}" = --list ]; then
    packages_of "$2"
    exit 0
fi

wanted=$(for group; do packages_of "$group"; done | tr '\n' ' ')

if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu; you need the equivalents of: $wanted" >&2
    exit 0
fi

# shellcheck disable=SC2086 # one word for each package
installed=" $(dpkg-query -W -f '${db:Status-Status} ${Package}\n' $wanted 2>/dev/null |
    sed -n 's/^installed //p' | tr '\n' ' ')"
set --
for package in $wanted; do
    case $installed in
    *" $package "*) ;;
    *) set -- "$@" "$package" ;;
    esac
done
[ $# -gt 0 ] || exit 0

# The C library dates a release, and is there even if apt has no lists. Debian 12 has 2.36. All that
# came before it, such as Ubuntu 22.04 and Debian 11, lack versions that src/meson.build asks for.
libc=$(dpkg-query -W -f '${Version}' libc-bin)
if dpkg --compare-versions "$libc" lt 2.36; then
    cat >&2 <<END
This system is too old for ramet, so nothing was installed. Its glibc is ${libc%%-*}, as in releases
up to Ubuntu 22.04 and Debian 11, whose libcurl, Jansson, libslirp, Meson and QEMU are too old.
docs/install.md lists the supported hosts.
END
    exit 1
fi

echo "Installing missing packages: $*" >&2
as_root=
if [ "$(id -u)" != 0 ]; then
    if ! command -v sudo >/dev/null; then
        echo "There is no sudo here. As root, run: apt-get install --no-install-recommends $*" >&2
        exit 1
    fi
    as_root=sudo
fi
$as_root apt-get -q update || echo "Some package lists could not be updated; going on." >&2
$as_root env DEBIAN_FRONTEND=noninteractive apt-get -q install -y --no-install-recommends "$@"
