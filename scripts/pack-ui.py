#!/usr/bin/env python3
"""pack-ui.py PACK LICENSE MODULES FILE... packs the web console's files for src/base/embedded.S.

PACK gets each file's name and text, with a NUL after each. It also gets xterm.js, from the folder
of Node modules MODULES, and LICENSE gets that library's notice.
"""

import json
import os
import re
import sys
from pathlib import Path

REQUIRE = re.compile(r"""\brequire\(["'](\.[^"']+)["']\)""")
LOADER = """
const loaded = [];
function require(index) {
  if (!loaded[index]) {
    const module = (loaded[index] = { exports: {} });
    modules[index].call(module.exports, module, module.exports);
  }
  return loaded[index].exports;
}
"""


def as_es_module(entries: dict[str, Path]) -> str:
    """Joins CommonJS modules, which a browser cannot load. Each entry becomes an export."""
    paths = list(entries.values())
    bodies = []
    for path in paths:  # which grows

        def number(call: re.Match[str], folder: Path = path.parent) -> str:
            target = Path(os.path.normpath(folder / f"{call[1]}.js"))
            if target not in paths:
                paths.append(target)
            return f"require({paths.index(target)})"

        text = re.sub(r"^//# sourceMappingURL=.*", "", path.read_text("utf-8"), flags=re.M)
        bodies.append(f"function (module, exports) {{\n{REQUIRE.sub(number, text)}\n}}")
    exports = ", ".join(f"{json.dumps(name)}: require({i})" for i, name in enumerate(entries))
    return "const modules = [" + ",\n".join(bodies) + f"];{LOADER}export default {{ {exports} }};\n"


def xterm_files(modules: Path) -> dict[str, str]:
    """Debian 12 has xterm.js 3, which holds its addons. Later releases have xterm.js 5."""
    xterm = modules / "xterm"
    if not (xterm / "lib/xterm.js").exists():
        sys.exit(f"{modules} has no xterm.js; install it with: sudo apt install node-xterm")
    if (xterm / "lib/xterm.css").exists():
        style = xterm / "lib/xterm.css"
        addons = {"fit": xterm / "lib/addons/fit/fit.js"}
    else:
        style = xterm / "css/xterm.css"
        addons = {
            name: modules / f"xterm-addon-{name}/lib/xterm-addon-{name}.js"
            for name in ("fit", "canvas")
        }
    css = style.read_text("utf-8")
    notice = css[: css.index("*/") + 2] + "\n"
    script = as_es_module({"core": xterm / "lib/xterm.js", **addons})
    return {"xterm.js": notice + script, "xterm.css": css, "xterm-license.txt": notice}


def main() -> None:
    pack, license_file, modules, *own = map(Path, sys.argv[1:])
    files = {path.name: path.read_text("utf-8") for path in own} | xterm_files(modules)
    if broken := [name for name, text in files.items() if "\0" in text]:
        sys.exit(f"{broken[0]} holds a NUL")
    pack.write_text("".join(f"{name}\0{text}\0" for name, text in files.items()), "utf-8")
    license_file.write_text(files["xterm-license.txt"], "utf-8")


if __name__ == "__main__":
    main()
