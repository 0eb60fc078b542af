#!/bin/sh
# The package's postinst and prerm. Before version 4, AppArmor cannot read the profile, and needs none.
set -eu

root=${DPKG_ROOT:-}
profile=/usr/share/ramet/apparmor-profile
link=$root/etc/apparmor.d/usr.bin.ramet

load() {
    [ -n "$root" ] || ! aa-enabled --quiet 2>/dev/null || apparmor_parser "$1" "$profile" || true
}

if [ "$1" = configure ] && [ -e "$root/etc/apparmor.d/abi/4.0" ]; then
    ln -sf "$profile" "$link"
    load --replace
elif [ "$1" = remove ] && [ -L "$link" ]; then
    load --remove
    rm "$link"
fi
