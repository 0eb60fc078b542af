"""scripts/check-layout.py, which `make lint` runs, on small trees that break each of its rules."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts/check-layout.py"
SOUND = {
    "base/low.h": "",
    "base/low.c": "int low;",
    "cluster/cluster.h": "",
    "cluster/etcd.h": "",
    "daemon/high.h": "",
    "daemon/high.c": '#include "cluster/cluster.h"\nextern int low; int *high = &low;',
}


def check(root, files):
    (root / "scripts").mkdir()
    for name, text in files.items():
        (root / "src" / name).parent.mkdir(parents=True, exist_ok=True)
        (root / "src" / name).write_text(text)
    folders = "".join(f"subdir('{name}')\n" for name in ("base", "cluster", "daemon"))
    (root / "src/meson.build").write_text(f"sources = []\n{folders}")

    units = [{"file": f"src/{n}", "output": f"src/{n}.o"} for n in files if n.endswith(".c")]
    for unit in units:
        subprocess.run(
            ["cc", "-Isrc", "-c", unit["file"], "-o", unit["output"]], cwd=root, check=True
        )
    (root / "compile_commands.json").write_text(json.dumps(units))
    script = shutil.copy(SCRIPT, root / "scripts")
    return subprocess.run([sys.executable, script, root], capture_output=True, text=True)


def test_a_sound_tree_passes(tmp_path):
    done = check(tmp_path, SOUND)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("changes", "fault"),
    [
        ({"base/low.h": '#include "daemon/high.h"'}, "(daemon/high.h), whose folder comes later"),
        ({"base/more.c": "extern int *high, **more = &high;"}, "(high), whose folder comes later"),
        (
            {
                "base/low.h": '#include "base/b.h"',
                "base/b.c": "extern int low, *b = &low;",
                "base/b.h": "",
            },
            "cycle: ",
        ),
        ({"daemon/high.h": '#include "cluster/etcd.h"'}, "may know the cluster only by"),
        ({"stray/a.h": '#include "base/low.h"'}, "is in no folder"),
    ],
)
def test_each_kind_of_fault_is_named(tmp_path, changes, fault):
    done = check(tmp_path, SOUND | changes)
    assert done.returncode == 1
    assert fault in done.stderr
