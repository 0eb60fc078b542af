import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from harness import Ramet

ROOT = Path(__file__).parent.parent.parent
CLIENTS = Path(sys.prefix)


@pytest.fixture(scope="session")
def served_home(area, cache, template):
    ramet = Ramet(area / "ramet", area / "served", cache).copy_from(template)
    yield ramet
    ramet.stop()


@pytest.fixture(autouse=True)
def served(served_home, monkeypatch):
    """Points every SDK at loopback, as `eval "$(ramet env)"` does, before any test can call one."""
    for name in [name for name in os.environ if name.startswith("E2B_")]:
        monkeypatch.delenv(name)
    for name, value in served_home.json("env").items():
        monkeypatch.setenv(name, value)
    assert os.environ["E2B_API_URL"].startswith("http://127.0.0.1:")
    assert os.environ["E2B_SANDBOX_URL"] == os.environ["E2B_API_URL"]
    assert os.environ["E2B_VOLUME_API_URL"] == os.environ["E2B_API_URL"]
    yield served_home
    if sandboxes := served_home("ls", "-q").split():
        served_home("rm", "-f", *sandboxes)
    if volumes := [volume["name"] for volume in served_home.json("volume", "ls")]:
        served_home("volume", "rm", *volumes)


@pytest.fixture
def node(tmp_path):
    """Runs a module of this checkout where it finds the pinned SDK, and returns what it prints."""

    def run(path, *options):
        (tmp_path / "node_modules").symlink_to(CLIENTS / "node_modules")
        script = shutil.copy(ROOT / path, tmp_path)
        command = [CLIENTS / "bin/node", *options, script]
        result = subprocess.run(command, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    return run
