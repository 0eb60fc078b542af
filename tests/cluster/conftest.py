import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from clusters import API_PORT, CREDENTIALS, Site
from harness import NO_POOL, USER, Ramet, eventually, give_to_user

LEASE = "lease = 9s\n"
SMALL = ("--memory", "256M", "--cpus", "1", "--network=none")


class Node(Ramet):
    def __init__(self, site, name, *arguments):
        super().__init__(*arguments, **CREDENTIALS)
        self.site, self.name = site, name
        self.lab = site.add_host()

    def set_up(self, more="", key=None, pool=NO_POOL, **settings):
        """The pool is off, because the tests count VMMs to see where a sandbox runs."""
        self.home.mkdir(exist_ok=True)
        (self.home / "cluster-key").write_text(f"{key or self.site.key}\n")
        give_to_user(self.home)
        return self.configure(self.site.settings(self.name, LEASE + more, **settings) + pool)

    @contextmanager
    def with_settings(self, more="", **settings):
        self("shutdown")
        try:
            self.set_up(more, **settings)("node", "ls")
            yield
        finally:
            self("shutdown")
            self.set_up()("node", "ls")

    def json(self, *arguments, **options):
        return json.loads(self("--json", *arguments, **options))

    def create(self, *options):
        """On this node. No guest has a route out of the site anyway."""
        return self("create", *SMALL, "--node", self.name, *options)

    def where(self, sandbox):
        return self.inspect(sandbox)["node"]

    def names(self):
        return [node["name"] for node in self.json("node", "ls")]

    def serves(self):
        return self.run("node", "ls").returncode == 0

    def vmms(self):
        return self.processes() - {self.daemon_pid()}

    def fetch_volume(self, name):
        """The status of a listing of the volume's files, which needs the whole volume."""
        token = {"authorization": f"Bearer {self.http('GET', f'/volumes/{name}')[1]['token']}"}
        return self.http("GET", f"/volumecontent/{name}/dir?path=/", headers=token)[0]

    def received(self):
        text = self.http("GET", "/metrics")[1].decode()
        return int(text.split('direction="received"} ')[1].split()[0])

    def sdk(self, script, *arguments):
        """Runs E2B's Python SDK on this node's host, pointed at its loopback."""
        url = f"http://127.0.0.1:{API_PORT}"
        environment = {
            "E2B_API_URL": url,
            "E2B_SANDBOX_URL": url,
            "E2B_API_KEY": (self.home / "api-key").read_text().strip(),
        }
        program = Path(__file__).with_name("sdk_steps.py")
        command = [*self.lab.own, sys.executable, program, script, *arguments]
        done = subprocess.run(
            command, env=environment, capture_output=True, check=False, timeout=600
        )
        assert done.returncode == 0, done.stderr.decode()
        return json.loads(done.stdout)


@pytest.fixture(scope="session")
def site():
    with Site(USER) as site:
        yield site


@pytest.fixture(scope="session")
def etcd(site):
    return site.start_etcd()


@pytest.fixture(scope="session")
def s3(site):
    return site.start_s3()


@pytest.fixture(scope="session")
def new_node(site, etcd, s3, area, cache):
    made = []

    def make(name, home=None):
        made.append(Node(site, name, area / "ramet", area / (home or name), cache))
        return made[-1]

    yield make
    for node in made:
        node.stop()


@pytest.fixture(scope="session")
def cluster(new_node, template):
    """Only the first node has a kernel and an image. The others get them from the bucket."""
    nodes = [new_node("a").copy_from(template), new_node("b"), new_node("c")]
    for node in nodes:
        node.set_up()("node", "ls")
    return nodes


@pytest.fixture
def nodes(cluster):
    """Afterwards, all three serve again, and nothing is left."""
    yield cluster
    first = cluster[0]
    for node in cluster:
        eventually(node.serves, f"node {node.name} to serve")
        node("node", "drain", "--undo")
    if sandboxes := first("ls", "-q").split():
        first("rm", *sandboxes)
    if snapshots := [snapshot["name"] for snapshot in first.json("snapshot", "ls")]:
        first("snapshot", "rm", *snapshots)
    for node in cluster:
        assert node.json("ls") == []
        eventually(lambda node=node: not node.vmms(), f"the VMMs of {node.name} to end")
