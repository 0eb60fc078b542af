#!/bin/sh
# Installs the linters that Debian 12 lacks, or has too old, into the given folder.
set -eu

python_tools='ruff==0.17.8'
node_tools='eslint@9.39.1 @eslint/js@9.39.1 globals@16.5.0 prettier@3.6.2
    typescript@5.9.3 @types/node@18.19.130'

[ "$(cat "$1/installed" 2>/dev/null)" != "$python_tools $node_tools" ] || exit 0
/usr/bin/python3 -m venv "$1"
"$1/bin/pip" install --quiet "$python_tools"
# shellcheck disable=SC2086 # one word for each package
npm install --silent --ignore-scripts --no-audit --no-fund --prefix "$1" $node_tools
echo "$python_tools $node_tools" >"$1/installed"
