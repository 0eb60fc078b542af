"""Programs that Debian lacks, or has only in old versions, from conda-forge."""

import shutil
import subprocess
from pathlib import Path


def create(prefix: Path, specs: list[str]) -> Path:
    """Makes an environment that anyone can read. It needs micromamba on PATH."""
    command = ["micromamba", "create", "-qy", "--no-pyc", "--override-channels"]
    subprocess.run([*command, "-c", "conda-forge", "-p", prefix, *specs], check=True)
    subprocess.run(["chmod", "-R", "a+rX", prefix], check=True)
    return prefix


def copy_in(folder: Path, specs: list[str]) -> list[str]:
    """The options with which a new sandbox gets these packages in /opt/conda."""
    prefix = create(folder / "conda", specs)
    for unneeded in ("include", "share/doc", "share/man", "lib/jvm/jmods"):
        shutil.rmtree(prefix / unneeded, ignore_errors=True)
    return ["--copy-in", f"{prefix}:/opt/conda"]
