# shellcheck shell=bash
# A login shell reads this after its profiles, which may have replaced the image's PATH. Each
# missing folder goes back in: at the front if it came before all that remain, else at the end.
ramet_restore_path() {
    local folder rest=$RAMET_PATH: front='' back='' kept=''
    while [ -n "$rest" ]; do
        folder=${rest%%:*}
        rest=${rest#*:}
        if [[ :$PATH: == *:"$folder":* ]]; then
            kept=1
        elif [ -n "$kept" ]; then
            back+=:$folder
        else
            front+=$folder:
        fi
    done
    PATH=$front$PATH$back
}
ramet_restore_path
unset -f ramet_restore_path
unset BASH_ENV RAMET_PATH
