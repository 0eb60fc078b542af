"""Inspect's E2B provider with several services, for which it installs Docker on ubuntu:24.04."""

import json

import pytest
from containers import Layout, busybox, directory, entry, tar, tool
from harness import give_to_user

pytestmark = pytest.mark.shard(2)

SYSTEMD = "usr/lib/systemd/systemd"
APT_GET = f"""for word; do
    case $word in
    docker-ce=*) systemctl enable docker.service docker.socket ;;
    systemd) mv /opt/systemd /{SYSTEMD} ;;
    esac || exit
done"""
SERVE = "echo 7 >/tmp/factor; exec httpd -f -p 8000 -h /tmp"
SERVICES = {
    "default": {"build": {"context": "."}, "command": "sleep 1000", "init": True},
    "web": {"build": {"context": "."}, "command": ["sh", "-c", SERVE], "init": True},
}


def script(path, text):
    return entry(path, f"#!/bin/sh\n{text}\n".encode(), mode=0o755)


@pytest.fixture
def served_home(docker_home, folder):
    """A test cannot reach Ubuntu or Docker's archive, so ramet's docker-base stands for them.

    Its Docker and its systemd are out of use until a stand-in for apt-get is asked for them.
    """
    images = {image["name"]: image for image in docker_home.json("image", "ls")}
    packed = docker_home.home / "images" / images["docker-base"]["digest"]
    changes = [
        entry("opt/systemd", tool("rdsquashfs", "--cat", SYSTEMD, packed), mode=0o755),
        entry("usr/lib/systemd/.wh.systemd"),
        entry("etc/systemd/system/multi-user.target.wants/.wh.docker.service"),
        script("usr/local/bin/apt-get", APT_GET),
        script("usr/local/bin/curl", ""),
        script("usr/local/bin/gpg", 'touch "$3"'),
    ]
    layout = Layout(folder / "layout")
    layout.add("ubuntu", tool("sqfs2tar", packed), changes)
    docker_home("image", "import", give_to_user(layout.path), "--name", "ubuntu:24.04")
    return docker_home


def test_services_are_built_and_reach_each_other(frameworks):
    (project := frameworks.folder / "project").mkdir()
    bash = script("bin/bash", 'shift; exec sh "$@"')  # Inspect's tool runs bash --login -c
    (project / "root.tar").write_bytes(tar([*busybox(), bash, directory("tmp", 0o1777)]))
    (project / "Dockerfile").write_text("FROM scratch\nADD root.tar /\nWORKDIR /work\n")
    (compose := project / "compose.yaml").write_text(json.dumps({"services": SERVICES}))
    command = "expr $(cat factor) '*' $(wget -qO- http://web:8000/factor)"
    assert frameworks.script("inspect", "inspect_eval.py", "e2b", compose, command) == ["42", "42"]
