#!/bin/sh
# Forks a Python process, which runs under sudo, into four children, then audits the reseal.
set -eu

here=$(dirname "$0")
ramet=${RAMET:-$here/../build/ramet}
label=demo=$$

step() {
    printf '\n== %s\n' "$*"
}

clean_up() {
    "$ramet" ls -q --label "$label" | xargs -r "$ramet" rm
    if [ "$started_daemon" = yes ]; then
        "$ramet" shutdown >/dev/null
    fi
}

started_daemon=yes
if "$ramet" version | grep -q '^daemon'; then
    started_daemon=no
fi
trap clean_up EXIT
trap 'exit 130' INT TERM

if grep -qs 1 /proc/sys/kernel/apparmor_restrict_unprivileged_userns; then
    step "Allowing this binary the namespaces of its jail"
    "$ramet" doctor --fix
fi

step "Starting a sandbox"
parent=$("$ramet" create --label "$label" --copy-in "$here/counter.py:counter.py")
pid=$("$ramet" exec "$parent" -d -- sudo python3 counter.py)
until [ -n "$("$ramet" logs "$parent" "$pid")" ]; do
    "$ramet" kill "$parent" "$pid" -s CONT # fails if the process has died
    sleep 0.2
done
echo "$parent: Python is $("$ramet" logs "$parent" "$pid")"

step "Forking it into 4 children, in each of which that process carries on"
children=$("$ramet" fork "$parent" -n 4)
for child in $children; do
    output=$("$ramet" wait "$child" "$pid")
    echo "$child: $(echo "$output" | tail -n 1)"
done

step "The parent runs on, and its disk is untouched: '$("$ramet" exec "$parent" -- cat journal.txt)'"
"$ramet" ls --tree --label "$label"

step "Auditing: resealed children beside clones that were only restored"
"$ramet" audit -n 4
