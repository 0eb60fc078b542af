import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from daemons import Daemon
from harness import NO_POOL

FULL = {"sandboxes": 100, "operations": 2000, "clients": 8, "kills": 100, "population": 16}
FULL["hardships"] = 30
SHORT = {"sandboxes": 12, "operations": 120, "clients": 8, "kills": 6, "population": 6}
SHORT["hardships"] = 4


def pytest_addoption(parser):
    parser.addoption("--short", action="store_true", help=f"the sizes for CI: {SHORT}")
    parser.addoption("--seed", default="1", help="of each client's choices, and of the kills")
    parser.addoption("--thread-sanitizer", metavar="RAMET", help="a -Db_sanitize=thread build")
    for name, size in FULL.items():
        parser.addoption(f"--{name}", type=int, help=f"default {size}")


@pytest.fixture
def sizes(pytestconfig):
    option = pytestconfig.getoption
    chosen = {
        name: size if option(name) is None else option(name)
        for name, size in (SHORT if option("short") else FULL).items()
    }
    return SimpleNamespace(**chosen, seed=option("seed"))


@pytest.fixture
def daemon(new_home, folder, pytestconfig):
    # Each test fills the pool itself, between its leak checks.
    ramet = new_home().configure(NO_POOL)
    daemon = Daemon(ramet)
    if binary := pytestconfig.getoption("thread_sanitizer"):
        assert b"__tsan_init" in Path(binary).read_bytes(), f"{binary} is not sanitized"
        suppressions = shutil.copy(Path(__file__).with_name("suppressions.txt"), folder)
        environment = {
            "G_SLICE": "always-malloc",
            "TSAN_OPTIONS": f"log_path={folder}/race suppressions={suppressions}",
        }
        daemon = Daemon(ramet, shutil.copy(binary, folder / "sanitized"), environment)
    daemon.start()
    yield daemon
    ramet.stop()
    status = daemon.process.wait()
    if reports := "".join(path.read_text() for path in folder.glob("race.*")):
        pytest.fail(reports, pytrace=False)
    assert status == 0, daemon.log()
