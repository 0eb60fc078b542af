"""A pytest plugin with the last release's binary, for the tests of upgrades."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from harness import give_to_user

ROOT = Path(__file__).parents[2]
RELEASE = "9a07a40f0f8122c16846b454238e624a63b6d2df"


def build_release(source):
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    if archive.returncode != 0:
        pytest.fail(
            f"these tests build the release from commit {RELEASE}, which this checkout lacks. "
            f"Use a full clone, or run `git fetch --unshallow`. git said: {archive.stderr.decode()}"
        )
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    for step in (
        ["meson", "setup", "-Doptimization=0", "-Ddebug=false", "build"],
        ["ninja", "-C", "build", "ramet"],
    ):
        subprocess.run(step, cwd=source, check=True, env=os.environ | {"CCACHE_BASEDIR": source})
    return source / "build/ramet"


@pytest.fixture(scope="session")
def release(area, tmp_path_factory):
    """The release's binary. It is built from this repository's history once, and kept in build/."""
    kept = ROOT / "build" / f"ramet-{RELEASE[:7]}"
    if not kept.exists():
        built = build_release(tmp_path_factory.mktemp("release"))
        kept.parent.mkdir(exist_ok=True)
        shutil.copy(built, kept.with_suffix(f".{os.getpid()}")).replace(kept)
    return give_to_user(Path(shutil.copy(kept, area)))
