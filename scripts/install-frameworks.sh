#!/bin/sh
# Installs each framework of tests/frameworks/environments, or only the named ones, into a Python
# environment of its own under DIR. They pin different versions of E2B's SDK.
set -eu

mkdir -p "${1:?usage: install-frameworks.sh DIR [NAME...]}"
folder=$(cd "$1" && pwd)
shift
cd "$(dirname "$0")/../tests/frameworks/environments"
[ $# -gt 0 ] || for file in *.txt; do set -- "$@" "${file%.txt}"; done

# uv takes seconds where pip takes minutes, and the environments share its files.
if [ ! -x "$folder/uv/bin/uv" ]; then
    /usr/bin/python3 -m venv "$folder/uv"
    "$folder/uv/bin/pip" install --quiet uv==0.14.0
fi
export PATH="$folder/python/bin:$folder/uv/bin:$PATH"
export UV_CACHE_DIR="$folder/uv/cache" UV_PYTHON_DOWNLOADS=never UV_NO_CONFIG=1

if ! python=$(uv python find --system '>=3.12' 2>/dev/null); then
    if ! command -v micromamba >/dev/null; then
        echo "Harbor and Inspect need Python 3.12 or later: put that, or micromamba, on PATH." >&2
        exit 1
    fi
    micromamba create --quiet --yes --prefix "$folder/python" --channel conda-forge python=3.12
    python=$folder/python/bin/python
fi

for name; do
    ! cmp -s "$name.txt" "$folder/$name/installed" || continue
    uv venv --quiet --clear --python "$python" "$folder/$name"
    uv pip install --quiet --python "$folder/$name" --requirement "$name.txt"
    cp "$name.txt" "$folder/$name/installed"
done
