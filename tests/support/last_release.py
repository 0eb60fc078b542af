"""The last release's binary, for the tests of upgrades and for the benchmarks."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
RELEASE = "9a07a40f0f8122c16846b454238e624a63b6d2df"


def build_release(source: str, optimization: int) -> Path:
    archive = subprocess.run(
        ["git", "archive", RELEASE], cwd=ROOT, capture_output=True, check=False
    )
    if archive.returncode != 0:
        raise RuntimeError(
            f"this builds the release from commit {RELEASE}, which this checkout lacks. "
            f"Use a full clone, or run `git fetch --unshallow`. git said: {archive.stderr.decode()}"
        )
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    for step in (
        ["meson", "setup", f"-Doptimization={optimization}", "-Ddebug=false", "build"],
        ["ninja", "-C", "build", "ramet"],
    ):
        subprocess.run(step, cwd=source, check=True, env=os.environ | {"CCACHE_BASEDIR": source})
    return Path(source, "build/ramet")


def release_binary(optimization: int) -> Path:
    """It is built from this repository's history once, and kept in build/."""
    kept = ROOT / "build" / f"ramet-{RELEASE[:7]}{f'-O{optimization}' if optimization else ''}"
    if not kept.exists():
        kept.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="ramet-release-") as source:
            built = build_release(source, optimization)
            Path(shutil.copy(built, kept.with_suffix(f".{os.getpid()}"))).replace(kept)
    return kept
