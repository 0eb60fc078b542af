"""Programs that Debian lacks, or has only in old versions, from conda-forge."""

import shutil
import subprocess
from pathlib import Path

# An emulated guest is slow to unpack files, and no test reads these.
UNNEEDED = (
    "conda-meta",
    "include",
    "share/doc",
    "share/man",
    "share/terminfo",
    "lib/*.a",
    "lib/tcl*",
    "lib/tk*",
    "lib/node_modules",
    "lib/jvm/jmods",
    "lib/jvm/lib/src.zip",
    "lib/python3.*/site-packages/pip",
    "lib/python3.*/site-packages/numpy/*/tests",
    "lib/python3.*/site-packages/torch/include",
)


def create(prefix: Path, specs: list[str]) -> Path:
    """Makes an environment that anyone can read. It needs micromamba on PATH."""
    command = ["micromamba", "create", "-qy", "--no-pyc", "--override-channels"]
    subprocess.run([*command, "-c", "conda-forge", "-p", prefix, *specs], check=True)
    subprocess.run(["chmod", "-R", "a+rX", prefix], check=True)
    return prefix


def copy_in(folder: Path, specs: list[str]) -> list[str]:
    """The options with which a new sandbox gets these packages in /opt/conda."""
    prefix = create(folder / "conda", specs)
    for pattern in UNNEEDED:
        for path in list(prefix.glob(pattern)):
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)  # a link to a folder leads to the same files again
    return ["--copy-in", f"{prefix}:/opt/conda"]
