# shellcheck shell=bash
# Bash breaks words at a colon too, so the line is split anew.
_ramet() {
    local line=${COMP_LINE:0:COMP_POINT} words typed
    read -ra words <<<"$line"
    [[ $line != *[[:space:]] ]] || words+=("")
    typed=${words[-1]}
    mapfile -t COMPREPLY < <("${1/#\~/$HOME}" complete -- "${words[@]:1}" 2>/dev/null)
    COMPREPLY=("${COMPREPLY[@]#"${typed%"$2"}"}")
}
complete -o default -F _ramet ramet
