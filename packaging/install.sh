#!/bin/sh
# install.sh install|uninstall BUILD PREFIX. DESTDIR, if it is set, goes before each path.
set -eu

action=$1 build=$2 prefix=${3%/}
here=$(dirname "$0")
root=${DESTDIR:-}$prefix
binary=$prefix/bin/ramet

# The unit and the profile hold the path, and each has a syntax of its own.
case $3 in
/*[\"\'\\\|\&%\$]* | [!/]* | '')
    echo "PREFIX must be an absolute path without quotation marks or any of \\ | & % \$" >&2
    exit 2
    ;;
esac

# Takes the file from standard input. A running ramet keeps the one that it has open.
put() {
    if [ "$action" = install ]; then
        install -D -m "${2:-644}" /dev/stdin "$root/$1"
    else
        cat >/dev/null
        rm -f "$root/$1"
    fi
}

profile='' commands='' program=/dev/null xterm_license=/dev/null
if [ "$action" = install ]; then
    profile=$("$build/describe" "$binary")
    commands=$("$build/describe")
    program=$build/ramet
    xterm_license=$build/ui/xterm-license.txt
    if ! mkdir -p "$root/bin" 2>/dev/null || [ ! -w "$root/bin" ]; then
        echo "You cannot write to $root/bin. Use sudo, or: make install PREFIX=~/.local" >&2
        exit 1
    fi
fi

put bin/ramet 755 <"$program"
{
    sed '/^@COMMANDS@$/,$d' "$here/ramet.1"
    printf '%s\n' "$commands"
    sed '1,/^@COMMANDS@$/d' "$here/ramet.1"
} | put share/man/man1/ramet.1
put share/bash-completion/completions/ramet <"$here/completion.bash"
put share/zsh/site-functions/_ramet <"$here/completion.zsh"
put share/fish/vendor_completions.d/ramet.fish <"$here/completion.fish"
# Under share, systemd finds it with the prefixes /usr, /usr/local and ~/.local alike.
sed "s|@BINARY@|$binary|" "$here/ramet.service" | put share/systemd/user/ramet.service
printf '%s\n' "$profile" | put share/ramet/apparmor-profile
# The binary holds a copy of xterm.js, for the web console.
put share/doc/ramet/xterm-license.txt <"$xterm_license"
for page in "$here"/../README.md "$here"/../CHANGELOG.md "$here"/../SECURITY.md "$here"/../LICENSE \
    "$here"/../docs/*; do
    put "share/doc/ramet/${page#"$here"/../}" <"$page"
done
[ "$action" = install ] ||
    rmdir "$root/share/ramet" "$root/share/doc/ramet/docs" "$root/share/doc/ramet" 2>/dev/null || true
