"""A secret that a guest can use and never holds."""

import json
import subprocess

import packs
import pytest
from harness import give_to_user

pytestmark = [pytest.mark.xdist_group("lab"), pytest.mark.long]

SECRET = "s3cr3t-0f-the-h0st-4d1f9b"
BROKER = "http://ramet.internal"


@pytest.fixture
def ramet(lab, networked):
    (lab.folder / "secret").write_text(f"{SECRET}\n")
    give_to_user(lab.folder / "secret")
    rules = f"""upstream = https://api.test/v1
        source = file:{lab.folder}/secret
        header = Authorization: Bearer {{}}
        methods = GET POST
        paths = /hello /open/*
    """
    networked("shutdown")
    trusted = f"[broker api]\n{rules}\nca_file = {lab.folder}/cert.pem\n"
    return networked.configure(f"{trusted}[broker untrusted]\n{rules}")


def statuses(ramet, sandbox, *requests):
    curl = "curl -s --path-as-is -o /dev/null -w '%{http_code}\\n'"
    script = "\n".join(f"{curl} {options} '{BROKER}{path}'" for options, path in requests)
    return [int(status) for status in ramet.sh(sandbox, script).split()]


def test_the_upstream_gets_the_secret_and_the_guest_never_does(lab, ramet):
    sandbox = ramet.create("--network", "none", "--broker", "api")
    forged = "-H Authorization:mine -H Host:other.test -H X-HTTP-Method-Override:DELETE -H X-Own:1"
    assert ramet.sh(sandbox, f"curl -fs {forged} '{BROKER}/api/hello?a=b/hello'") == "hello"
    [request] = [one for one in lab.requests() if "path" in one]
    assert (request["path"], request["host"]) == ("/v1/hello?a=b/hello", "api.test")
    assert (request["authorization"], request["x-own"]) == (f"Bearer {SECRET}", "1")
    assert "x-http-method-override" not in request

    mirrored = ramet.sh(sandbox, f"curl -fsi {BROKER}/api/open/mirror | tee /dev/shm/kept")
    assert mirrored.count(f"Bearer {'*' * len(SECRET)}") == 2
    ramet.sh(sandbox, f"echo control-{SECRET[::-1]} >/dev/shm/control")
    ramet("snapshot", "create", sandbox, "s")
    ramet("gc")

    def files_with(text):
        grep = subprocess.run(["grep", "-rlFD", "skip", text, *stores], stdout=subprocess.PIPE)
        return grep.stdout.split()

    stores = [ramet.home / name for name in ("manifests", "catalog.db", "daemon.log")]
    objects = b"".join(place.read() for place in packs.places(ramet.home).values())
    assert SECRET[::-1].encode() in objects
    assert SECRET.encode() not in objects
    assert not files_with(SECRET)
    assert SECRET not in ramet("inspect", sandbox) + ramet("egress", sandbox)


def test_only_what_is_declared_goes_out(lab, ramet):
    assert "no [broker typo]" in ramet.fails("create", "--broker", "typo")
    sandbox = ramet.create("--broker", "api,untrusted")
    paths = ("/closed", "/open/../closed", "/open/%2e%2e/closed", "/open/..%2fclosed", "/hello/x")
    refused = [("-XDELETE", "/api/hello"), ("", "/nope/hello"), *(("", f"/api{p}") for p in paths)]
    assert statuses(ramet, sandbox, *refused) == [403] * len(refused)
    assert "certificate" in ramet.sh(sandbox, f"curl -s {BROKER}/untrusted/hello")
    assert [one for one in lab.requests() if "path" in one] == []

    assert statuses(ramet, sandbox, ("", "/api/hello"), ("", "/api/open/redirect")) == [200, 302]
    assert [one["host"] for one in lab.requests() if "path" in one] == ["api.test"] * 2
    assert statuses(ramet, ramet.create(), ("", "/api/hello")) == [403]


def test_it_streams_both_ways_and_each_child_has_its_own_grant(ramet):
    parent = ramet.create("--broker", "api")
    script = f"""head -c 3M /dev/urandom >data
        curl -fsS -XPOST -T - {BROKER}/api/open/echo <data | cmp - data
        curl -fsS --data-binary @data {BROKER}/api/open/echo | cmp - data"""
    ramet.sh(parent, script)
    first, second = ramet.fork(parent, 2)
    identity = json.loads(ramet.sh(second, f"curl -s {BROKER}/identity"))
    assert identity == {"id": second, "parent": parent, "epoch": 2, "index": 1, "brokers": ["api"]}

    pid = ramet.background(first, "curl", "-sN", f"{BROKER}/api/open/drip", ready="drip")
    ramet("network", first, "--broker", "")
    assert ramet.run("wait", first, pid).returncode != 0
    ramet("rm", parent)
    assert [statuses(ramet, one, ("", "/api/hello")) for one in (first, second)] == [[403], [200]]
    [used] = [one for one in ramet.json("egress", second)["entries"] if one["protocol"] == "broker"]
    assert (used["name"], used["count"], used["received_bytes"]) == ("api", 1, 5)
