function __ramet_complete
    set -l typed (commandline -ct)
    set -l found (ramet complete -- (commandline -opc)[2..] "$typed" 2>/dev/null)
    string join \n -- $found
    set -q found[1]; or __fish_complete_path "$typed"
end
complete -c ramet -f -a '(__ramet_complete)'
