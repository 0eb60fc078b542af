"""Docker in a sandbox: a compose stack that is forked while it serves, and env --docker."""

import json
from pathlib import Path

import docker
import drawing
import pytest
import stack
from containers import busybox, tar
from harness import USER, Ramet, eventually, give_to_user
from lab import ELSEWHERE
from registries import registry

pytestmark = [pytest.mark.xdist_group("docker"), pytest.mark.native, pytest.mark.shard(2)]


@pytest.fixture(scope="module")
def ramet(area, cache, docker_template, lab):
    ramet = Ramet(area / "ramet", area / "docker", cache).copy_from(docker_template)
    ramet.lab = lab
    yield ramet
    ramet.stop()


@pytest.fixture(scope="module")
def parent(ramet, area, lab):
    """The stack, with a request under way."""
    folder = area / "stack"
    folder.mkdir()
    with registry(folder, "push") as address:
        stack.publish(address, USER)
    with registry(give_to_user(folder), "pull", lab=lab) as address:
        sandbox = ramet("create", "--from", "docker", "--allow", f"{address},site.test")
        stack.pull(ramet, sandbox, address.rpartition(":")[2], outside="site.test")
    stack.start(ramet, sandbox)
    stack.ask(ramet, sandbox, "draw")
    return sandbox


def repeating(ramet, sandboxes):
    draws = [stack.ask(ramet, sandbox, "draw") for sandbox in sandboxes]
    assert all(len(draw["key share"]) == 64 for draw in draws)
    return {name for name in draws[0] if len({draw[name] for draw in draws}) < len(draws)}


def test_a_stack_that_is_forked_in_mid_request_goes_on_apart_in_each_child(ramet, parent):
    request = ramet("exec", parent, "-d", "--", "curl", "-sSf", "127.0.0.1:8000/wait")
    eventually(lambda: stack.ask(ramet, parent, "waiting"), "the request to reach Redis")
    children = ramet.fork(parent, 4)
    ramet("pause", children[0])
    ramet("resume", children[0])

    family = [parent, *children]
    assert repeating(ramet, family) == set()
    for sandbox in family:
        stack.ask(ramet, sandbox, f"release/{sandbox}")
        assert json.loads(ramet("wait", sandbox, request)) == [sandbox]
    assert [stack.ask(ramet, one, "rows") for one in family] == [[one] for one in family]
    assert [stack.ask(ramet, one, "outside") for one in family] == ["1 alive", *["cut"] * 4]

    limits = "cat /sys/fs/cgroup$(cut -d: -f3 /proc/$(pgrep -o $name)/cgroup)/memory.max"
    script = f"for name in postgres redis python; do {limits}; done"
    assert ramet.sh(children[0], script).split() == [str(stack.LIMIT_BYTES)] * 3
    running = {entry["command"] for entry in drawing.report(ramet, children[1])}
    assert running > {"dockerd", "containerd", "postgres", "python3.11"}
    assert "overlay2 3" in ramet.sh(
        children[1], "docker info -f '{{.Driver}} {{.ContainersRunning}}'"
    )
    ramet("rm", *children)


def test_control_the_stack_repeats_its_uuids_and_key_shares_without_renewal(ramet, parent):
    ramet("snapshot", "create", parent, "stack")
    control = ramet("create", "--from", "stack", "--no-runtime-hooks")
    stack.ask(ramet, control, "draw")
    children = ramet.fork(control, 2)
    assert repeating(ramet, children) == {"uuid", "key share"}
    ramet("rm", control, *children)


def test_dockers_sdk_runs_a_container_under_the_sandboxs_policy(ramet, parent):
    host = ramet.json("env", "--docker", parent)["DOCKER_HOST"]
    assert ramet("env", "--docker", parent) == f"export DOCKER_HOST='{host}'"
    path = Path(host.removeprefix("unix://"))
    assert path.is_relative_to(ramet.home)

    client = docker.DockerClient(base_url=host, timeout=300)
    client.api.import_image_from_data(tar(busybox()), repository="tiny")
    script = f"""wget -qO- site.test/hello; echo
        wget -qO- {ELSEWHERE}/hello 2>/dev/null || echo denied"""
    assert client.containers.run("tiny", ["sh", "-c", script]).split() == [b"hello", b"denied"]
    beside = client.containers.run("tiny", ["sleep", "999"], network_mode="host", detach=True)
    client.close()

    other = ramet("create")
    assert "no container engine listens" in ramet.fails("env", "--docker", other)
    [child] = ramet.fork(parent)
    names = f"docker exec {beside.id} sh -c 'hostname; cat /etc/hostname; hostname -i'"
    assert ramet.sh(child, names).split() == [child, child, "127.0.1.1"]
    forked = Path(ramet.json("env", "--docker", child)["DOCKER_HOST"].removeprefix("unix://"))
    assert forked != path and forked.exists()
    ramet("rm", other, child)
    assert not forked.exists()
