import fcntl
import json
import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
import sanitizers
from harness import EMULATED, NO_JAIL, NO_POOL, OFFLINE, USER, Ramet, give_to_user
from lab import Lab

pytest_plugins = ["releases", "selection"]
pytest.register_assert_rewrite("drawing", "unrenewable")

HERE = Path(__file__).parent


def pytest_configure(config):
    """The workers inherit one folder, for their locks, the prepared home and nobody's cache."""
    if "RAMET_TEST_RUN" not in os.environ:
        os.environ["RAMET_TEST_RUN"] = run = give_to_user(tempfile.mkdtemp(prefix="ramet-run-"))
        config.add_cleanup(lambda: shutil.rmtree(run))


@pytest.fixture(scope="session")
def reports():
    """Where this worker's sanitized processes report. It outlasts every daemon."""
    folder = give_to_user(Path(tempfile.mkdtemp(dir=os.environ["RAMET_TEST_RUN"])))
    os.environ.update(sanitizers.environment(folder))
    yield folder
    fail_on_reports(folder)


def fail_on_reports(folder):
    if text := sanitizers.take_reports(folder):
        pytest.fail(text, pytrace=False)


@pytest.fixture(autouse=True)
def no_sanitizer_reports(reports):
    yield
    fail_on_reports(reports)


@pytest.fixture(autouse=True)
def turn(request):
    run = Path(os.environ["RAMET_TEST_RUN"])
    with (run / "queue").open("a") as queue, (run / "cpus").open("a") as cpus:
        fcntl.flock(queue, fcntl.LOCK_EX)
        fcntl.flock(cpus, fcntl.LOCK_EX if "alone" in request.keywords else fcntl.LOCK_SH)
        fcntl.flock(queue, fcntl.LOCK_UN)
        yield


@pytest.fixture(scope="session")
def area(reports):
    """Not under pytest's own folder or the checkout, which the ordinary user may not reach."""
    folder = Path(tempfile.mkdtemp(prefix="ramet-test-"))
    shutil.copy(os.environ.get("RAMET", HERE.parent / "build/ramet"), folder / "ramet")
    for name in ("faulty_qemu.py", "hostile_agent.py", "protocol.py"):
        shutil.copy(HERE / "support" / name, folder)
    yield give_to_user(folder)
    shutil.rmtree(folder)


@pytest.fixture
def folder(area):
    path = give_to_user(Path(tempfile.mkdtemp(dir=area)))
    yield path
    shutil.rmtree(path)


@pytest.fixture(scope="session")
def cache():
    """The user's own cache, so that the image is built once. nobody gets a new one."""
    own = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    if EMULATED:
        shutil.copytree(own / "ramet", Path(os.environ["RAMET_TEST_RUN"]) / "ramet")
        return give_to_user(Path(os.environ["RAMET_TEST_RUN"]))
    usual = os.environ["RAMET_TEST_RUN"] if USER else own
    return Path(os.environ.get("RAMET_TEST_CACHE") or usual)


@pytest.fixture(scope="session")
def template(area, cache):
    """A stopped home with the kernel, the image and a boot snapshot, which other homes copy.

    The first worker to need it makes it, with a `run` that has to set the home up unasked.
    """
    run = Path(os.environ["RAMET_TEST_RUN"])
    ramet = Ramet(area / "ramet", run / "template", cache)
    with (run / "template.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (ramet.home / "config.ini").exists():
            try:
                assert ramet("run", "--", "echo", "first") == "first"
            finally:
                ramet.stop()
            ramet.configure("")
    return ramet


@pytest.fixture(scope="session")
def docker_template(area, cache, template):
    """Like `template`, after `setup --docker`.

    Debian 13 cannot be installed under fakechroot, which is all that nobody has. So root does that.
    """
    run = Path(os.environ["RAMET_TEST_RUN"])
    ramet = Ramet(area / "ramet", run / "docker", cache)
    own_cache = os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache")
    with (run / "docker.lock").open("a") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not ramet.home.exists():
            ramet.copy_from(template, link=False).configure(NO_POOL + OFFLINE)
            subprocess.run(["chown", "-hR", str(os.geteuid()), ramet.home], check=True)
            env = ramet.env | {"XDG_CACHE_HOME": own_cache}
            try:
                subprocess.run([ramet.binary, "setup", "--docker"], env=env, check=True)
            finally:
                subprocess.run([ramet.binary, "shutdown", "--kill"], env=env, check=True)
                give_to_user(ramet.home)
    return ramet


@pytest.fixture(scope="session")
def shared_home(area, cache, template):
    """The home behind `ramet`. A module whose tests need stages overrides this fixture."""
    ramet = Ramet(area / "ramet", area / "shared", cache).copy_from(template)
    ramet("run", "--", "true")  # which fills the pool
    yield ramet
    ramet.stop()


@pytest.fixture
def ramet(shared_home):
    with shared_home.leaving_nothing():
        yield shared_home


@pytest.fixture
def sandbox(ramet):
    return ramet("create")


@pytest.fixture
def new_home(area, cache, template, folder):
    """Makes homes of the test's own, for what would disturb the shared daemon."""
    homes = []

    def make(path=None, empty=False, **environment):
        home = Ramet(area / "ramet", path or folder / f"home{len(homes)}", cache, **environment)
        homes.append(home)
        return home if empty else home.copy_from(template)

    yield make
    for home in homes:
        home.stop()


@pytest.fixture(scope="module")
def module_home(area, cache, template, request):
    ramet = Ramet(area / "ramet", area / request.module.__name__, cache).copy_from(template)
    yield ramet
    ramet.stop()


@pytest.fixture(scope="session")
def lab(area):
    (area / "lab").mkdir()
    with Lab(give_to_user(area / "lab"), USER) as lab:
        lab.open()
        yield lab


@pytest.fixture(scope="session")
def lab_home(area, cache, template, lab):
    ramet = Ramet(area / "ramet", area / "networked", cache).copy_from(template)
    ramet.lab = lab
    yield ramet
    ramet.stop()


@pytest.fixture
def networked(lab_home, lab):
    """Like `ramet`, in the lab. A test may stop its daemon, and change its settings."""
    settings = (lab_home.home / "config.ini").read_text()
    lab.requests()
    yield lab_home
    if sandboxes := lab_home("ls", "-q").split():
        lab_home("rm", *sandboxes)
    lab_home.await_idle()
    if (lab_home.home / "config.ini").read_text() != settings:
        lab_home("shutdown")
        lab_home.configure(settings)


class Faults:
    """Tells faulty_qemu.py what to do to the next VMs."""

    def __init__(self, folder):
        self.folder = folder

    def plan(self, **plan):
        for old in self.folder.iterdir():
            old.unlink()
        (self.folder / "plan.json").write_text(json.dumps(plan))
        (self.folder / "plan.json").chmod(0o644)


@pytest.fixture(scope="session")
def faults(area):
    (area / "faults").mkdir()
    return Faults(give_to_user(area / "faults"))


@pytest.fixture(scope="session")
def faulty_home(area, cache, template, faults):
    environment = {"RAMET_QEMU": str(area / "faulty_qemu.py"), "FAULTS": str(faults.folder)}
    ramet = Ramet(area / "ramet", area / "faulty", cache, **environment).copy_from(template)
    # A plan is for the next VMs that start, so the pool must start none.
    ramet.configure(f"{NO_JAIL}{NO_POOL}[limits]\nreseal_timeout = 12s\n")
    yield ramet
    ramet.stop()


@pytest.fixture
def faulty(faulty_home, faults):
    """Like `ramet`, with faulty_qemu.py in QEMU's place, and so without the jail."""
    faults.plan()
    with faulty_home.leaving_nothing():
        yield faulty_home
