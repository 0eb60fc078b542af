#!/bin/sh
# Usage: threads.sh BUILD [PYTEST OPTION...]
# Builds the daemon for ThreadSanitizer in BUILD/threads and runs a short soak against it, with
# BUILD/ramet as its client. Any report fails the run.
set -eu
build=$(realpath "$1")
shift

[ -f "$build/threads/build.ninja" ] ||
    meson setup -Db_sanitize=thread -Doptimization=1 "$build/threads"
ninja -C "$build/threads" ramet
RAMET=$build/ramet exec "${PYTHON:-/usr/bin/python3}" -m pytest -s tests/soak \
    --short --sandboxes 8 --operations 80 --kills 2 \
    --thread-sanitizer "$build/threads/ramet" "$@"
