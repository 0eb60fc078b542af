"""What the last release left in a home still works under this build."""

import os
import shutil
import subprocess
from pathlib import Path

import drawing
import pytest
from harness import Ramet, give_to_user
from unrenewable import check_refusal

pytestmark = [pytest.mark.xdist_group("upgrade"), pytest.mark.native, pytest.mark.long]

ROOT = Path(__file__).parents[2]
RELEASE = "9a07a40f0f8122c16846b454238e624a63b6d2df"

# The release has this probe for its audit, and it draws as drawing.py asks.
PYTHON = "python3 /run/ramet/runtime/audit/probe.py"
RENEWED = {f"python: running-{source}" for source in ("random", "instance", "tempfile", "openssl")}


@pytest.fixture(scope="module")
def release(area, tmp_path_factory):
    """The release's binary, built from this repository's history."""
    source = tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", RELEASE], cwd=ROOT, capture_output=True)
    assert archive.returncode == 0, f"this test needs the whole history: {archive.stderr}"
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=source, check=True)
    for step in (
        ["meson", "setup", "-Doptimization=0", "-Ddebug=false", "build"],
        ["ninja", "-C", "build", "ramet"],
    ):
        subprocess.run(step, cwd=source, check=True, env=os.environ | {"CCACHE_BASEDIR": source})
    return give_to_user(Path(shutil.copy(source / "build/ramet", area / "ramet-release")))


@pytest.fixture(scope="module")
def upgraded(area, cache, release):
    """A home that the release set up. Each name is a paused sandbox's, and a snapshot's of it."""
    old = Ramet(release, area / "upgraded", cache)
    old.home.mkdir()
    give_to_user(old.configure("").home)
    try:
        for name, command in {"hooked": PYTHON, "sudo": f"sudo {PYTHON}"}.items():
            drawing.start(old, old("create", "--name", name), {"python": command})
            old("pause", name)
            old("snapshot", "create", name, name)
    finally:
        old.stop()
    new = Ramet(area / "ramet", old.home, cache)
    yield new
    new.stop()


def test_saved_memory_keeps_the_protection_that_it_had(upgraded):
    upgraded("resume", "hooked")
    parents = ["hooked", upgraded("create", "--from", "hooked")]
    children = [child for parent in parents for child in upgraded.fork(parent, 2)]
    draws = drawing.ask(upgraded, parents + children)
    assert {source for source, values in draws.items() if len(set(values)) == 6} == RENEWED
    assert "covered" in {entry["risk"] for entry in drawing.report(upgraded, children[0])}
    upgraded("rm", *parents, *children)


def test_saved_memory_that_was_not_protected_is_refused(upgraded):
    check_refusal(upgraded.fails("snapshot", "create", "sudo", "again"))
    upgraded("resume", "sudo")
    for parent in ("sudo", upgraded("create", "--from", "sudo")):
        check_refusal(upgraded.fails("fork", parent))
    check_refusal(upgraded.json("audit", "--sandbox", "sudo")["refusal"])

    draws = drawing.ask(upgraded, upgraded("fork", "sudo", "-n", "2", "--allow-shared").split())
    assert drawing.repeating(draws) >= RENEWED
