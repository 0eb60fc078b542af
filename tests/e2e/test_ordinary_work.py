"""Real services and tools fork with the default settings, unrefused and unharmed."""

import shutil
import subprocess
import sys
from pathlib import Path

import drawing
import packages
import pytest

pytestmark = [pytest.mark.xdist_group("ordinary"), pytest.mark.native, pytest.mark.long]

GUEST = Path(__file__).with_name("guest")
SERVICES = ["postgresql", "redis-server", "nginx", "openssh-server"]

# One session, which stays open. Its first query seeds the backend's generators.
QUERY = "SELECT 'gen_random_uuid', gen_random_uuid(); SELECT 'end';"
PSQL = f"""while read -r _; do echo "{QUERY}"; done | psql -qAt -F '\t'"""
PROGRAMS = {"postgresql": PSQL, "python": "PYTHONPATH=wheels python3 draw_services.py"}


@pytest.fixture(scope="module")
def shared_home(module_home, tmp_path_factory):
    home = shutil.copytree(GUEST, tmp_path_factory.mktemp("ordinary") / "home")
    pip = [sys.executable, "-m", "pip", "install", "-q", "--only-binary=:all:", "--target"]
    subprocess.run([*pip, home / "wheels", "uv", "pydantic-core", "uuid-utils"], check=True)
    packages.install(module_home, "services", SERVICES, copy=home)
    shutil.rmtree(home)
    return module_home


def unsure_of_keys(ramet, sandbox):
    return [
        (entry["command"], found)
        for entry in drawing.report(ramet, sandbox)
        for found in entry["generators"]
        if found["keys"] and found["outcome"] != "renewed"
    ]


def test_services_and_downloads_carry_on_in_every_child(ramet):
    parent = ramet("create", "--from", "services")
    ramet.sh(parent, "bash ordinary_work.sh start")
    drawing.start(ramet, parent, PROGRAMS)
    children, _ = drawing.check_renewed(ramet, parent)
    assert unsure_of_keys(ramet, children[0]) == []
    running = {entry["command"] for entry in drawing.report(ramet, children[0])}
    assert running > {"postgres", "nginx", "sshd", "git-remote-http", "curl", "https", "uv"}

    ramet("rm", *children[1:])
    for sandbox in (parent, children[0]):
        ramet.sh(sandbox, "bash ordinary_work.sh finish")


def test_control_postgresql_repeats_its_uuids_without_renewal(ramet):
    parent = ramet("create", "--from", "services", "--no-runtime-hooks")
    ramet.root(parent, "service postgresql start")
    drawing.start(ramet, parent, {"postgresql": PSQL})
    assert drawing.check_control(ramet, parent) == set()


def test_postgresqls_random_is_reported_once_a_session_has_drawn(ramet):
    parent = ramet("create", "--from", "services")
    ramet.root(parent, "service postgresql start")
    seeded = PSQL.replace("'gen_random_uuid', gen_random_uuid()", "'seeded random', random()")
    drawing.start(ramet, parent, {"postgresql": seeded})
    children, _ = drawing.check_renewed(ramet, parent, 1)
    assert ("PostgreSQL's random()", "shared") in drawing.outcomes(ramet, children[0])


@pytest.mark.shard(6)
def test_headless_chromium_carries_on_in_every_child(ramet):
    packages.install(ramet, "chromium", ["chromium"], copy=GUEST)
    parent = ramet("create", "--from", "chromium", "--memory", "2G")
    drawing.start(ramet, parent, {"chromium": "python3 draw_chromium.py"})
    children, _ = drawing.check_renewed(ramet, parent, 2)
    assert unsure_of_keys(ramet, children[0]) == []
