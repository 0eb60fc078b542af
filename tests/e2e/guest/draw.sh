#!/bin/bash
# Draws as drawing.py asks. The argument says how the shell has used RANDOM before.
source=RANDOM

draw() {
    printf '%s\t%s\nend\n' "$source" "$RANDOM-${RANDOM}-$((RANDOM % 32768))"
}

answer() {
    while read -r _; do draw; done
}

case ${1:-} in
unused)
    read -r _
    printf '%s\tnone\nend\n' "$source"
    ;;
worn)
    for ((i = 0; i < 2000; i++)); do : $((RANDOM + RANDOM + RANDOM + RANDOM)); done
    ;;
seeded)
    source=seeded
    RANDOM=$2
    ;;
later)
    # The second line comes after a fork.
    for _ in 1 2; do read -r _ && draw; done
    source=seeded
    RANDOM=1
    ;;
subshell)
    # Before the shell's first draw, a subshell's seed is recognized as the shell's own.
    : "$RANDOM"
    (answer)
    ;;
late)
    # The new shell warns of its level before it seeds itself, and has to wait for a full pipe.
    {
        head -c 65536 /dev/zero >&2
        SHLVL=1000 exec bash "$0"
    } 2> >(sleep 2 && exec cat >/dev/null)
    ;;
busy)
    while read -r _; do
        draw
        until read -r -t 0; do : $((RANDOM + RANDOM + RANDOM + RANDOM)); done
    done
    ;;
esac
answer
