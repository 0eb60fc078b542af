#!/bin/sh
# Installs the real clients, at their pinned versions, into the given folder: a Python environment,
# E2B's npm package, and as bin/node a Node that is new enough for it.
set -eu

node_packages='e2b@2.62.1 @e2b/code-interpreter@2.9.1'
requirements=$(dirname "$0")/../tests/clients/requirements.txt
wanted="$(cat "$requirements") $node_packages"

[ "$(cat "$1/installed" 2>/dev/null)" != "$wanted" ] || exit 0
/usr/bin/python3 -m venv "$1"
folder=$(cd "$1" && pwd)
"$folder/bin/pip" install --quiet --requirement "$requirements"

rm -f "$folder/bin/node"
if node -e 'const [a, b] = process.versions.node.split("."); process.exit(+(a * 1000 + +b < 22019))' \
    2>/dev/null; then
    node=$(command -v node)
elif command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$folder/node" --channel conda-forge nodejs=22
    node=$folder/node/bin/node
else
    echo "E2B's JavaScript SDK needs Node 22.19 or later: put that, or micromamba, on PATH." >&2
    exit 1
fi
ln -s "$node" "$folder/bin/node"
# shellcheck disable=SC2086 # one word for each package
PATH=$(dirname "$node"):$PATH npm install --silent --ignore-scripts --no-audit --no-fund \
    --prefix "$folder" $node_packages
echo "$wanted" >"$folder/installed"
