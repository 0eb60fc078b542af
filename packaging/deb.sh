#!/bin/sh
# deb.sh BUILD makes BUILD/ramet_VERSION_amd64.deb, for the release of Debian or Ubuntu that it runs on.
set -eu

umask 022
here=$(dirname "$0")
build=$(realpath "$1")
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
root=$work/debian/ramet
version=$(RAMET_URL=unix:/nonexistent "$build/ramet" version | sed 's/^ramet //')

DESTDIR=$root "$here/install.sh" install "$build" /usr
strip "$root/usr/bin/ramet"
gzip -9n "$root/usr/share/man/man1/ramet.1"
mv "$root/usr/share/doc/ramet/LICENSE" "$root/usr/share/doc/ramet/copyright"
mv "$root/usr/share/zsh/site-functions" "$root/usr/share/zsh/vendor-completions"
mkdir "$root/usr/lib"
mv "$root/usr/share/systemd" "$root/usr/lib"

# The binary holds code from these packages. librust-blake3-dev is only used without libblake3.
built_using="libarchive-dev libc6-dev libfuse3-dev libxxhash-dev node-xterm"
pkg-config --exists libblake3 || built_using="$built_using librust-blake3-dev"
sources=
for package in $built_using; do
    install -D -m 644 "/usr/share/doc/$package/copyright" "$root/usr/share/doc/ramet/built-using/$package"
    sources="$sources, $(dpkg-query -W -f '${source:Package} (= ${source:Version})' "$package")"
done

touch "$work/debian/control"
mkdir "$root/DEBIAN"
# ramet loads most libraries on demand. ramet-eager is the same program, and names them all.
libraries=$(cd "$work" && dpkg-shlibdeps -O "$build/ramet-eager" 2>"$work/log") ||
    { cat "$work/log" >&2 && exit 1; }
cat >"$root/DEBIAN/control" <<CONTROL
Package: ramet
Version: $version
Architecture: amd64
Maintainer: ${DEBFULLNAME:-$(id -un)} <${DEBEMAIL:-$(id -un)@localhost}>
Installed-Size: $(du -sk "$root/usr" | cut -f1)
Depends: ${libraries#shlibs:Depends=}, $("$here/../scripts/install-packages.sh" --list run | sed 's/ /, /g')
Built-Using: ${sources#, }
Section: devel
Priority: optional
Description: microVM sandbox whose forks are independent
 Runs untrusted code in Linux microVMs, and forks a running one into children
 whose random generators, identity and tokens are renewed. It needs no root,
 and serves E2B's SDKs and MCP.
CONTROL
install -m 755 "$here/apparmor.sh" "$root/DEBIAN/postinst"
install -m 755 "$here/apparmor.sh" "$root/DEBIAN/prerm"
dpkg-deb --root-owner-group --build "$root" "$build/ramet_${version}_amd64.deb"
