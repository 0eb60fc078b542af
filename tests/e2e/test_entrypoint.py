"""An image's Entrypoint, Cmd and Healthcheck."""

import json

import pytest
from containers import busybox, digest_of, entry, tar
from harness import eventually, sysrq

SECOND = 10**9
SERVER = 'echo "$0 $GREETING" >>/starts; [ "$0" != fail ] || { echo no port; exit 3; }; sleep 1'
CONFIGS = {
    "plain": {"Entrypoint": ["echo", "fixed"], "Cmd": ["usual"]},
    "cleared": {"Entrypoint": [""], "Cmd": ["echo", "alone"]},
    "served": {
        "Entrypoint": ["sh", "-c", f'{SERVER}; touch "/run/$0"; sync; exec sleep 999'],
        "Cmd": ["up"],
        "Healthcheck": {"Test": ["CMD-SHELL", "ls /run/up"], "Interval": SECOND, "Retries": 6},
    },
}


def archive(config):
    """As `docker save` writes it. umoci cannot set a health check."""
    layer = tar(busybox())
    document = json.dumps({"config": config, "rootfs": {"diff_ids": [digest_of(layer)]}}).encode()
    name = digest_of(document).removeprefix("sha256:") + ".json"
    manifest = json.dumps([{"Config": name, "Layers": ["blobs/layer"]}]).encode()
    return tar(
        [entry("manifest.json", manifest), entry(name, document), entry("blobs/layer", layer)]
    )


@pytest.fixture(scope="module")
def shared_home(module_home):
    for name, config in CONFIGS.items():
        module_home("image", "import", "-", "--name", name, input=archive(config))
    return module_home


def test_run_starts_the_images_command_unless_it_is_given_another(ramet):
    [image] = (one for one in ramet.json("image", "ls") if one["name"] == "plain")
    assert (image["entrypoint"], image["cmd"]) == (["echo", "fixed"], ["usual"])
    assert ramet("run", "--from", "plain") == "fixed usual"
    assert ramet("run", "--from", "plain", "--entrypoint", "--", "a b") == "fixed a b"
    assert ramet("run", "--from", "plain", "--", "echo", "own") == "own"
    assert ramet("run", "--from", "cleared") == "alone"

    ramet("run", "--from", "plain", "--commit", "staged", "--", "true")
    assert ramet("run", "--from", "staged") == "fixed usual"
    assert "no Entrypoint and no Cmd" in ramet.fails("run", "--from", "base", status=125)
    assert "no Entrypoint and no Cmd" in ramet.fails("create", "--entrypoint")
    assert "needs --entrypoint" in ramet.fails("create", "--", "x", status=2)


def test_create_waits_for_health_and_each_boot_starts_the_entrypoint_once(ramet):
    made = ramet.json("create", "--network=none", "--from=served", "--entrypoint", "-eGREETING=hi")
    sandbox = made["id"]
    assert ramet("exec", sandbox, "--", "cat", "/run/up", "/starts") == "up hi"
    assert [one["pid"] for one in ramet.json("ps", sandbox)] == [made["entrypoint_pid"]]

    [child] = ramet.fork(sandbox)
    assert ramet("exec", child, "--", "cat", "/starts") == "up hi"
    sysrq(ramet, child, "b")
    starts = ("exec", child, "--", "cat", "/starts")
    eventually(lambda: ramet.run(*starts).stdout == b"up hi\nup hi\n", "the second start")


@pytest.mark.parametrize(
    ("argument", "cause"),
    [("fail", "exited with status 3:\nno port"), ("other", "still failed after 6 s:\nls: /run/up")],
)
def test_an_entrypoint_that_never_gets_healthy_fails_the_create(ramet, argument, cause):
    assert cause in ramet.fails("create", "--from", "served", "--entrypoint", "--", argument)
    assert ramet("ls", "-q") == ""


def test_a_command_of_the_wrong_type_is_refused_by_name(ramet):
    refusal = ramet.fails("image", "import", "-", "--name", "bad", input=archive({"Cmd": "sh"}))
    assert "Cmd must be an array of strings" in refusal
