#!/bin/bash
# For the audit: started before the fork, it answers each input line.
while read -r _; do
    read -r mapping _ <"/proc/$$/maps"
    printf 'bash-random\t%s\nrunning-aslr\t%s\nend\n' "$RANDOM-$RANDOM-$RANDOM" "$mapping"
done
