#!/bin/bash
# The audit starts this before a fork. For each input line it prints $RANDOM and an address.
while read -r _; do
    read -r mapping _ <"/proc/$$/maps"
    printf 'bash-random\t%s\nrunning-aslr\t%s\nend\n' "$RANDOM-$RANDOM-$RANDOM" "$mapping"
done
