#!/usr/bin/env python3
"""Lists the functions that a program takes from shared libraries, for src/base/deferred.S.

The argument is a program that is linked in the usual way. Each line of the output names a function,
its version and its library.
"""

import re
import subprocess
import sys

# Every command needs these, and a sanitizer's runtime must be there from the start.
LOADED_AT_START = re.compile(r"(ld-linux.*|lib(c|m|gcc_s|glib-2\.0|jansson|[a-z]+san))\.so")


def output(*command: str) -> str:
    return subprocess.check_output(command, text=True)


def symbols(path: str, which: str) -> dict[str, str]:
    """The type of each dynamic symbol, by NAME or NAME@VERSION."""
    lines = output("nm", "--dynamic", "--portability", which, path).replace("@@", "@").splitlines()
    return {name: kind for name, kind, *_ in map(str.split, lines)}


def main(program: str) -> None:
    paths = dict(re.findall(r"(\S+) => (.+) \(0x", output("ldd", program)))
    wanted = set(symbols(program, "--undefined-only"))

    for library in re.findall(r"NEEDED +(\S+)", output("objdump", "--private-headers", program)):
        if LOADED_AT_START.match(library):
            continue
        defined = symbols(paths[library], "--defined-only")
        for symbol in sorted(wanted.intersection(defined)):
            if defined[symbol] not in "TWi":
                sys.exit(f"{symbol} of {library} is a variable, and only functions can be deferred")
            name, _, version = symbol.partition("@")
            print(f'deferred {name}, "{version}", "{library}"')
            wanted.remove(symbol)


if __name__ == "__main__":
    main(sys.argv[1])
