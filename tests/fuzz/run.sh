#!/bin/sh
# Builds the fuzzer in BUILD_DIR, and runs the named targets, or all of them.
#   FUZZ_SECONDS  for each target (default 1)
#   FUZZ_SEED     for libFuzzer's choices (default 1)
# An input that fails is kept in BUILD_DIR/findings. To run it again:
#   FUZZ_TARGET=NAME BUILD_DIR/tests/fuzz/ramet-fuzz "$PWD/FILE"
set -eu

here=$(dirname "$(realpath "$0")")

# Inside the namespaces: there is no network, and the root filesystem is read-only but for the
# findings. A parser with a bug thus harms nothing, and one that unpacks a bomb fills no disk.
run_target() {
    build=$1 target=$2 work=$1/work
    mount --bind "$build/findings" "$build/findings"
    mount -t tmpfs -o size=256m work "$work"
    mount -o remount,bind,ro /
    mkdir "$work/corpus"
    log=$build/findings/$target.log

    if ! FUZZ_TARGET=$target TMPDIR=$work G_SLICE=always-malloc UBSAN_OPTIONS=print_stacktrace=1 \
        "$build/tests/fuzz/ramet-fuzz" -seed="${FUZZ_SEED:-1}" -max_total_time="${FUZZ_SECONDS:-1}" \
        -max_len=16384 -len_control=100 -timeout=60 -close_fd_mask=3 -print_funcs=0 -print_final_stats=1 \
        -artifact_prefix="$build/findings/$target-" "$work/corpus" "$build/seeds/$target" \
        </dev/null >"$log" 2>&1; then
        grep -v '^#[0-9]' "$log" >&2
        echo "$target failed; see $log" >&2
        exit 1
    fi

    # A run in which all was refused would show nothing about the rest of the parser.
    awk -v target="$target" '
        /DONE/ { edges = $4 }
        /^stat::number_of_executed_units/ { runs = $2 }
        /^stat::accepted/ { accepted = $2 }
        END {
            printf "%-20s %9d inputs %9d accepted %6d edges\n", target, runs, accepted, edges
            exit !accepted
        }' "$log"
    rm "$log"
}

if [ "${1:-}" = --inside ]; then
    run_target "$2" "$3"
    exit
fi

build=$(realpath -m "${1:?usage: $0 BUILD_DIR [TARGET...]}")
shift
test -f "$build/build.ninja" ||
    CC=clang meson setup -Dfuzz=true -Doptimization=0 -Ddebug=false "$build" "$here/../.."
ninja -C "$build" -j "$(nproc)" tests/fuzz/ramet-fuzz

rm -rf "$build/seeds"
mkdir -p "$build/findings" "$build/work"
python3 "$here/seeds.py" "$build/seeds"
targets=${*:-$(env -u FUZZ_TARGET "$build/tests/fuzz/ramet-fuzz")}
echo "$targets" | xargs -P "$(nproc)" -n 1 \
    unshare --map-root-user --mount --net "$here/run.sh" --inside "$build"
