#!/usr/bin/env python3
"""Checks that each folder of src uses only those before it, and that no modules form a cycle.

It also checks that the cluster is used only through its interface, and that the daemon leaves
archives and decompression to the unpacker. A module is a .c file with the
header of the same name. One module uses another if it includes that header, or if its object file
needs a symbol that the other defines. The argument is a build folder in which all is compiled.
"""

import graphlib
import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

# For each module, the modules that it uses, each with the header or symbol that shows it.
Uses = dict[str, dict[str, str]]

# The functions that parse an archive or decompress, and who besides the unpacker and the guest may
# call them. The CLI unpacks what `cp` fetches, and the store reads back its own packs.
PARSERS = {
    r"archive_read_": ("src/proto/tree",),
    r"tree_unpack$": ("src/client/",),
    r"ZSTD_decompress": ("src/store/pack",),
    r"inflate|uncompress|gz(d?open|read)|lzma_|BZ2_|LZ4F?_": (),
}


def module_of(path: Path) -> str:
    return str(path.resolve().relative_to(ROOT).with_suffix(""))


def folder_order() -> list[str]:
    """The folders that src/meson.build takes sources from, in its order."""
    listed = (ROOT / "src/meson.build").read_text().partition("sources = []")[2]
    return ["src/" + name for name in re.findall(r"^subdir\('(.+)'\)", listed, re.MULTILINE)]


def add_includes(uses: Uses) -> None:
    for path in sorted([*ROOT.glob("src/**/*.[ch]"), *ROOT.glob("guest/**/*.[ch]")]):
        for name in re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE):
            for base in (path.parent, ROOT / "src", ROOT):
                if (base / name).exists():
                    uses[module_of(path)].setdefault(module_of(base / name), name)
                    break


def add_symbols(uses: Uses, build: Path) -> list[tuple[str, str]]:
    """Returns each module with each symbol that it needs."""
    needs: list[tuple[str, str]] = []
    definitions: dict[str, set[str]] = defaultdict(set)
    for unit in json.loads((build / "compile_commands.json").read_text()):
        source = (build / unit["file"]).resolve()
        if ROOT / "src" not in source.parents and ROOT / "guest" not in source.parents:
            continue
        module = module_of(source)
        command = ["nm", "--extern-only", "--portability", build / unit["output"]]
        for line in subprocess.check_output(command, text=True).splitlines():
            symbol, kind = line.split()[:2]
            if kind == "U":
                needs.append((module, symbol))
            else:
                definitions[symbol].add(module)

    for module, symbol in needs:
        for definer in definitions[symbol]:
            if program_of(definer) == program_of(module):
                uses[module].setdefault(definer, symbol)
    return needs


def unjailed_parsers(needs: list[tuple[str, str]]) -> list[str]:
    return sorted(
        {
            f"{module} calls {symbol}; have the jailed unpacker do that, through image/unpack.h"
            for module, symbol in needs
            for pattern, callers in PARSERS.items()
            if re.match(pattern, symbol)
            and not module.startswith(("guest/", "src/image/unpacker/", *callers))
        }
    )


def program_of(module: str) -> str:
    """Separate programs may define the same symbol."""
    programs = (
        "guest/agent/",
        "guest/runtimes/",
        "src/image/unpacker/",
        "src/net/stack/",
        "src/vmm/disk_server/",
        "src/vmm/mapper/",
    )
    return next((program for program in programs if module.startswith(program)), "src/")


def upward_uses(uses: Uses, order: list[str]) -> list[str]:
    def rank(module: str) -> int:
        ranks = [i for i, folder in enumerate(order) if module.startswith(folder + "/")]
        return ranks[0] if ranks else len(order)

    faults = [
        f"{module} is in no folder that src/meson.build lists"
        for module in uses
        if module.startswith("src/") and rank(module) == len(order)
    ]
    return faults + [
        f"{module} uses {used} ({why}), whose folder comes later"
        for module in uses
        for used, why in uses[module].items()
        if rank(used) > rank(module)
    ]


def uses_behind_the_interface(uses: Uses) -> list[str]:
    inside = ("src/cluster/", "src/api/cluster/")
    interface = ("cluster/cluster.h", "api/cluster/dispatch.h")
    return [
        f"{module} includes {why}, and may know the cluster only by {' and '.join(interface)}"
        for module in uses
        if not module.startswith(inside)
        for used, why in uses[module].items()
        if used.startswith(inside) and why.endswith(".h") and why not in interface
    ]


def cycles(uses: Uses) -> list[str]:
    graph = {module: set(used) - {module} for module, used in uses.items()}
    faults: list[str] = []
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return faults
        except graphlib.CycleError as error:
            cycle = error.args[1][::-1]
        steps = [
            f"{used} ({uses[user][used]})" for user, used in zip(cycle, cycle[1:], strict=False)
        ]
        faults.append("cycle: " + " -> ".join([cycle[0], *steps]))
        graph[cycle[0]].remove(cycle[1])


def main() -> int:
    uses: Uses = defaultdict(dict)
    add_includes(uses)
    needs = add_symbols(uses, Path(sys.argv[1]))
    faults = upward_uses(uses, folder_order()) + uses_behind_the_interface(uses) + cycles(uses)
    faults += unjailed_parsers(needs)
    for fault in faults:
        print(fault, file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
