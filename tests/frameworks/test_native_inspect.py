"""Inspect with the provider of the Python package."""

import pytest

# The checks need a user without root's rights, and Debian's adduser and ps, which `base` has.
CONTAINER = "services: {default: {image: base, command: [sleep, infinity], init: true}}"

PROJECT = {
    "compose.yaml": """
        services:
          web:
            image: busybox:1
            command: [httpd, -f, -h, /www]
            volumes: ["./site:/www"]
          seed: {image: "busybox:1", command: [test, a, "=", a]}
          agent:
            image: busybox:1
            x-default: true
            command: [sleep, "9999"]
            env_file: agent.env
            environment: {LEVEL: "$SAMPLE_METADATA_LEVEL", PRICE: "$$5"}
            healthcheck: {test: wget -qO- web/page, interval: 1s, retries: 60}
    """,
    "agent.env": "WORD=from-file\r\n",
    "site/page": "served\n",
    "answers.txt": "not for the sandbox",
}


def failures(errors):
    assert len(errors) > 40
    return {check: error for check, error in errors.items() if error}


@pytest.mark.shard(8)
def test_all_self_checks_pass_in_a_sandbox(native):
    assert failures(native.self_check("ramet")) == {}


@pytest.mark.shard(8)
@pytest.mark.usefixtures("docker_home")
def test_all_self_checks_pass_in_a_container(native, tmp_path):
    (tmp_path / "compose.yaml").write_text(CONTAINER)
    assert failures(native.self_check("ramet", tmp_path / "compose.yaml")) == {}


@pytest.mark.shard(2)
@pytest.mark.usefixtures("docker_home")
def test_each_epoch_gets_a_fork_of_the_compose_project(native, tmp_path):
    (tmp_path / "site").mkdir()
    for name, text in PROJECT.items():
        (tmp_path / name).write_text(text)
    epochs = native.script("inspect", "inspect_compose.py", tmp_path / "site/../compose.yaml")
    assert [epoch["seen"] for epoch in epochs] == [
        ["served", "changed", "from-file", "7", "$5"]
    ] * 2
    assert len({epoch["id"] for epoch in epochs}) == 2
    assert len({epoch["parent"] for epoch in epochs} - {None}) == 1
    assert [epoch["files"] for epoch in epochs] == [["site"]] * 2


@pytest.mark.shard(2)
@pytest.mark.usefixtures("docker_home")
@pytest.mark.parametrize("use", ["build: ..", "image: base, volumes: ['./link:/host']"])
def test_a_compose_file_cannot_take_the_hosts_other_files(native, tmp_path, use):
    (project := tmp_path / "project").mkdir()
    (project / "link").symlink_to(tmp_path)
    (project / "compose.yaml").write_text(f"services: {{default: {{{use}}}}}")
    with pytest.raises(AssertionError, match=f"is outside {project}"):
        native.self_check("ramet", project / "compose.yaml")
