import pytest
from containers import Layout, busybox, skopeo
from frameworks import Frameworks
from harness import NO_POOL, OFFLINE, Ramet
from registries import registry


@pytest.fixture(scope="session")
def hub(area):
    """A registry on loopback that stands for Docker Hub. It has busybox:1."""
    (place := area / "hub").mkdir()
    image = Layout(place / "layout").add("busybox", busybox())
    with registry(place, "hub") as address:
        skopeo(f"oci:{image}", f"docker://{address}/library/busybox:1")
        yield address


@pytest.fixture(scope="session")
def settings(hub):
    """Frameworks ask for the internet, so guests get a proxy that is closed. Builds get nothing.

    There is no pool, which each new template would start to fill.
    """
    offline = "[network]\nproxy = http://127.0.0.1:9\n[builds]\nnetwork = none\n"
    return f"{NO_POOL}[images]\nmirror = {hub}\n{offline}"


@pytest.fixture(scope="session")
def plain_home(area, cache, template, settings):
    ramet = Ramet(area / "ramet", area / "plain", cache).copy_from(template)
    yield ramet.configure(settings)
    ramet.stop()


@pytest.fixture(scope="session")
def interpreter(plain_home, settings):
    """Gives that home the code interpreter, whose packages cannot come through a closed proxy."""
    plain_home("shutdown")
    try:
        plain_home.configure(NO_POOL + OFFLINE)("setup", "--code-interpreter")
    finally:
        plain_home("shutdown")
        plain_home.configure(settings)("ls")


@pytest.fixture(scope="session")
def docker_home(area, cache, docker_template, settings):
    """A home after `setup --docker`, which `ramet build` and compose files need."""
    ramet = Ramet(area / "ramet", area / "with-docker", cache).copy_from(docker_template)
    yield ramet.configure(settings)
    ramet.stop()


@pytest.fixture
def served_home(plain_home):
    """The home that `frameworks` is pointed at. A module may override this fixture."""
    return plain_home


@pytest.fixture
def frameworks(served_home, tmp_path):
    yield Frameworks(served_home, tmp_path)
    if sandboxes := served_home("ls", "-q").split():
        served_home("rm", "-f", *sandboxes)


@pytest.fixture
def native_home(request):
    """The home behind `native`. It has Docker if the test also asks for `docker_home`."""
    has_docker = "docker_home" in request.fixturenames
    return request.getfixturevalue("docker_home" if has_docker else "plain_home")


@pytest.fixture
def native(native_home, tmp_path):
    """As `frameworks`, for the Python package. Another user may own the daemon, hence the URL."""
    frameworks = Frameworks(native_home, tmp_path)
    frameworks.env["RAMET_URL"] = frameworks.env["E2B_API_URL"]
    frameworks.env["RAMET_API_KEY"] = frameworks.env["E2B_API_KEY"]
    yield frameworks
    if left := native_home("ls", "-q").split():
        native_home("rm", "-f", *left)
    assert not left
