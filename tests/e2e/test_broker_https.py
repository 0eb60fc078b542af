"""Secrets at their real address: brokers and E2B's network.rules, over the guest's own HTTPS."""

import base64
import sqlite3
import ssl
import subprocess
import sys
import tarfile
import zipfile
from contextlib import closing
from pathlib import Path

import conda
import packs
import pytest
from containers import Layout, busybox
from harness import give_to_user
from lab import ELSEWHERE, SITE

pytestmark = pytest.mark.xdist_group("lab")

SECRET = "s3cr3t-0f-the-h0st-4d1f9b"
TOKEN = "t0ken-0f-the-cl1ent-77c2"
BEARER = f"Bearer {SECRET}"
AUTHORITY = "/run/ramet/tls/authority.pem"
ANCHOR = "usr/local/share/ca-certificates/ramet-authority.crt"
BUNDLE = "etc/ssl/certs/ca-certificates.crt"
CERTIFI = "/usr/local/lib/python3.12/site-packages/certifi/cacert.pem"
STATUS = "curl -s -o /dev/null -w '%{http_code}\\n'"

# Each side sends its next piece only when it has the other's, so any buffering hangs this.
IN_TURN = r"""
import socket, ssl
def talk(head, wrap):
    tls = ssl.create_default_context().wrap_socket(
        socket.create_connection(("api.test", 443), 60), server_hostname="api.test")
    tls.sendall(head + b"Host: api.test\r\n\r\n")
    for word in (b"one\n", b"two\n", b"three\n"):
        tls.sendall(wrap(word))
        seen = b""
        while word not in seen:
            seen += tls.recv(4096) or 1 / 0
    print("done")
talk(b"POST /v1/open/duplex HTTP/1.1\r\nTransfer-Encoding: chunked\r\n",
     lambda word: b"%x\r\n%s\r\n" % (len(word), word))
talk(b"GET /v1/open/socket HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n",
     lambda word: b"\x81%c%s" % (len(word), word))
"""


@pytest.fixture
def ramet(lab, networked):
    """To this daemon, the lab's certificate is one of the system's."""
    (lab.folder / "secret").write_text(f"{SECRET}\n")
    give_to_user(lab.folder / "secret")
    rules = f"""source = file:{lab.folder}/secret
        header = Authorization: Bearer {{}}
        methods = GET POST
        paths = /hello /open/*
    """
    networked("shutdown")
    networked.env["SSL_CERT_FILE"] = f"{lab.folder}/cert.pem"
    yield networked.configure(
        f"""[broker api]\nupstream = https://api.test/v1\nwebsocket = true\n{rules}
        [broker private]\nupstream = https://private.test:8443\n{rules}
        [broker impostor]\nupstream = https://impostor.test\n{rules}"""
    )
    del networked.env["SSL_CERT_FILE"]


def seen(lab, header="authorization"):
    """The host and this header of each request since the last call."""
    return [(one["host"], one.get(header)) for one in lab.requests() if "path" in one]


def rule(**headers):
    return [{"transform": {"headers": headers}}]


def in_catalog(ramet, statement):
    with closing(sqlite3.connect(ramet.home / "catalog.db")) as catalog, catalog:
        return catalog.execute(f"{statement} FROM settings WHERE name = 'authority'").fetchone()


@pytest.mark.long
def test_only_the_real_server_sees_a_brokers_secret(lab, ramet):
    sandbox = ramet.create("--network", "none", "--broker", "api,private,impostor")
    script = """curl -fsS -H 'Authorization: Bearer placeholder' https://api.test/v1/hello \\
            https://api.test/v1/open/hello -w '%{num_connects}'
        curl -fsS https://private.test:8443/hello
        head -c 2M /dev/urandom >data
        curl -fsS --data-binary @data https://api.test/v1/open/echo | cmp - data"""
    assert ramet.sh(sandbox, script) == "hello1hello0hello"
    assert ramet("diff", sandbox) == "A /home/user/cert.pem\nA /home/user/data"  # no authority
    assert ramet("exec", sandbox, "--", "python3", "-c", IN_TURN) == "done\ndone"
    hosts = ["api.test"] * 2 + ["private.test:8443"] + ["api.test"] * 3
    assert seen(lab) == [(host, BEARER) for host in hosts]

    # On the same connection, the server would read the body as the start of the second request.
    script = """curl -fsS -d smuggled https://api.test/v1/open/unread \\
            --next -fsS https://api.test/v1/hello -w '%{num_connects}'"""
    assert ramet.sh(sandbox, script) == "unreadhello0"
    assert seen(lab, "connection") == [("api.test", "close"), ("api.test", None)]

    script = f"""{STATUS} -H Host:other.test https://api.test/v1/hello
        {STATUS} https://api.test/v1/closed; {STATUS} https://api.test/v1hello
        {STATUS} https://impostor.test/hello
        {STATUS} --connect-to ::ramet.internal: https://other.test/hello || true"""
    assert ramet.sh(sandbox, script).split() == ["421", "403", "403", "502", "000"]
    assert seen(lab) == []
    assert "hostname mismatch" in ramet("egress", sandbox)

    # With an open network, all else goes out as the guest sent it, and only api.test is decrypted.
    ramet("network", sandbox, "--network", "public")
    script = f"""cat cert.pem {AUTHORITY} >both.pem
        curl -fsS --cacert both.pem -L https://api.test/v1/open/redirect
        curl -fsS -H Authorization:own https://api.test/v1/open/hello https://api.test/hello
        curl -fsS --resolve api.test:443:{ELSEWHERE} https://api.test/v1/hello
        {STATUS} --cacert {AUTHORITY} https://other.test/hello || true"""
    assert ramet.sh(sandbox, script) == "hello" * 4 + "000"
    requests = [one for one in lab.requests() if "path" in one]
    assert [one.get("authorization") for one in requests] == [BEARER, None, BEARER, "own", BEARER]
    assert {one["address"] for one in requests} == {SITE}

    pid = ramet.background(sandbox, "curl", "-sN", "https://api.test/v1/open/drip", ready="drip")
    ramet("network", sandbox, "--broker", "private")
    assert ramet.run("wait", sandbox, pid).returncode != 0


@pytest.mark.long
def test_a_clients_rules_reach_no_guest_snapshot_or_reply(lab, ramet):
    rules = {
        "Site.Test": rule(Authorization=f"token {TOKEN}", Accept="application/json"),
        "*.test": rule(Authorization="wide"),
        "elsewhere.test": [],
    }
    network = {"rules": rules, "allowOut": ["*.test"], "denyOut": ["0.0.0.0/0"]}
    body = {"templateID": "base", "network": network, "ramet": {"brokers": ["api"]}}
    ramet("ls")
    status, created, _ = ramet.http("POST", "/sandboxes", body)
    assert status == 201, created
    parent = created["sandboxID"]
    script = f"""curl -fsSi https://site.test/mirror https://api.test/v1/open/mirror >/dev/shm/kept
        grep -c -e 'token \\*\\*\\*' -e 'Bearer \\*\\*\\*' -e application/json /dev/shm/kept
        {STATUS} https://a.wild.test/hello; {STATUS} -k https://elsewhere.test/hello
        {STATUS} http://site.test/hello; {STATUS} -XTRACE https://site.test/hello
        {STATUS} --connect-to ::ramet.internal: https://private.test/hello
        echo control-{TOKEN[::-1]} >/dev/shm/control"""
    assert ramet.sh(parent, script).split() == ["5", "200", "200", "200", "403", "403"]
    added = [f"token {TOKEN}", BEARER, "wide", None, None]
    assert [value for _, value in seen(lab)] == added

    ramet("snapshot", "create", parent, "ruled")
    memory = b"".join(place.read() for place in packs.places(ramet.home).values())
    certificate, key = in_catalog(ramet, "SELECT value")[0].split("-----BEGIN PRIVATE KEY-----\n")
    scalar = base64.b64decode(key.split("-----")[0])[36:68]
    for control in (TOKEN[::-1], certificate.splitlines()[1]):
        assert control.encode() in memory
    for secret in (TOKEN.encode(), SECRET.encode(), key.splitlines()[1].encode(), scalar):
        assert secret not in memory

    shown = [
        ramet.manifest("ruled").read_text(),
        ramet("snapshot", "inspect", "ruled"),
        ramet("inspect", parent),
        ramet("ls", "--json"),
        str(ramet.http("GET", f"/sandboxes/{parent}")[1]["network"]),
        ramet("network", parent, "--allow", "site.test"),
    ]
    assert all("<hidden>" in text for text in shown)
    shown += [str(created), ramet("egress", parent), (ramet.home / "daemon.log").read_text()]
    assert [secret for secret in (TOKEN, SECRET) if secret in "".join(shown)] == []

    # The values outlast that change, a fork, a pause and the daemon. A snapshot has none.
    [child] = ramet.fork(parent)
    ramet("pause", child)
    ramet("shutdown")
    settings = (ramet.home / "config.ini").read_text()
    ramet.configure(f"{settings}\n[network]\nproxy = http://{SITE}:3128\nceiling_allow = site.test")
    ramet("resume", child)
    copy = ramet("create", "--from", "ruled")
    assert ramet.http("PUT", f"/sandboxes/{parent}/network", {})[0] == 204
    for sandbox in (child, copy, parent):
        assert ramet.sh(sandbox, "curl -fsSk https://site.test/hello") == "hello"
    assert ramet.sh(child, "curl -fsS https://api.test/v1/hello") == "hello"
    requests = seen(lab)
    assert requests[::2] == [("site.test:443", None)] * 3 + [("api.test:443", None)]  # the proxy's
    assert [value for _, value in requests[1::2]] == [f"token {TOKEN}", None, None, BEARER]

    # A rule leads past no ceiling, and its requests end with it.
    assert ramet.http("PUT", f"/sandboxes/{parent}/network", {"rules": rules})[0] == 204
    script = "curl -sS --connect-to ::ramet.internal: https://a.wild.test/hello"
    assert "outside the daemon's ceiling" in ramet.sh(parent, script)
    pid = ramet.background(parent, "curl", "-sN", "https://site.test/drip", ready="drip")
    assert seen(lab) == [("site.test:443", None), ("site.test", f"token {TOKEN}")]
    assert ramet.http("PUT", f"/sandboxes/{parent}/network", {})[0] == 204
    assert ramet.run("wait", parent, pid).returncode != 0
    ramet("snapshot", "rm", "ruled")


@pytest.mark.long
def test_any_image_trusts_its_present_home_and_its_export_trusts_none(ramet, folder):
    def read(sandbox, path):
        return ramet("exec", sandbox, "--", "cat", path)

    def exported(snapshot):
        ramet("snapshot", "export", snapshot, folder / "image.tar", "--oci")
        with tarfile.open(folder / "image.tar") as archive:
            blobs = [archive.extractfile(one) for one in archive if "blobs" in one.name]
            for blob in filter(None, blobs):
                if tarfile.is_tarfile(blob):
                    with tarfile.open(fileobj=blob) as layer:
                        for one in filter(tarfile.TarInfo.isfile, layer):
                            yield one.name.removeprefix("./"), layer.extractfile(one).read()

    image = Layout(folder / "layout").add("v1", busybox())
    give_to_user(folder)
    ramet("image", "import", image, "--name", "bare")
    sandbox = ramet("create", "--from", "bare", "-m", "256M")

    # The roots do not fit at first, and two folders have a FUSE server that never answers.
    script = """mkdir -p /run/ramet/tls /usr/local/lib /usr/local/share
        mount -t tmpfs -o size=16k small /run/ramet/tls
        exec 3<>/dev/fuse 4<>/dev/fuse; options=rootmode=40000,user_id=0,group_id=0
        mount -t fuse -o fd=3,$options silent /usr/local/lib
        mount -t fuse -o fd=4,$options silent /usr/local/share
        echo ready; until [ -e /go ]; do sleep 0.1; done
        exec 3<&- 4<&-; umount /run/ramet/tls /usr/local/lib /usr/local/share"""
    pid = ramet.background(sandbox, "sh", "-ec", script, user="root")
    assert "No space left" in ramet.fails("network", sandbox, "--broker", "api")
    assert "SSL_CERT_FILE" not in ramet("exec", sandbox, "--", "sh", "-c", "env; touch /go")
    ramet("wait", sandbox, pid)
    ramet("network", sandbox, "--broker", "api")
    first = read(sandbox, AUTHORITY)
    roots = Path(ssl.get_default_verify_paths().openssl_cafile).read_text().rstrip("\n")
    assert ramet("exec", sandbox, "--", "sh", "-c", "cat $SSL_CERT_FILE") == f"{first}\n{roots}"

    # As when ca-certificates is installed later. Then the home gets another authority.
    script = f"""mkdir -p /etc/ssl/certs $(dirname {CERTIFI}); printf roots >{CERTIFI}
        (echo a; cat /{ANCHOR}; echo z) >/{BUNDLE}"""
    ramet("exec", sandbox, "--", "sh", "-c", script)
    ramet("snapshot", "create", sandbox, "trusting")
    ramet("shutdown")
    in_catalog(ramet, "DELETE")
    for one in (sandbox, ramet("create", "--from", "trusting")):
        second = read(one, AUTHORITY)
        assert second != first
        assert (read(one, f"/{BUNDLE}"), read(one, f"/{ANCHOR}")) == (f"a\nz\n{second}", second)
        assert read(one, CERTIFI) == f"roots\n{second}"

    files = dict(exported("trusting"))
    assert (files[BUNDLE], ANCHOR in files) == (b"a\nz\n", False)
    ramet("rm", *ramet("ls", "-q").split())
    ramet("snapshot", "rm", "trusting")
    ramet("image", "rm", "bare")


CLIENTS = {
    "git": "git clone -q https://api.test/v1/open/site.git && cat site/word",
    "pip": "pip install -q --target t -i https://api.test/v1/open/simple word && cat t/word.py",
    "urllib": "python3 -c 'import urllib.request as u; print(u.urlopen(\"{}\").read().decode())'",
    "requests": "PYTHONPATH=libs python3 -c 'import requests; print(requests.get(\"{}\").text)'",
    "httpx": "PYTHONPATH=libs python3 -c 'import httpx; print(httpx.get(\"{}\").text)'",
    "node": "/opt/conda/bin/node -e 'fetch(\"{}\").then(r => r.text()).then(console.log)'",
    "sudo": "sudo curl -fsS {}",
}


@pytest.mark.native
@pytest.mark.shard(8)
def test_common_programs_work_unchanged(lab, ramet, folder):
    index = lab.folder / "www/v1/open/simple/word"
    index.mkdir(parents=True)
    with zipfile.ZipFile(index / "word-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("word.py", "hello")
        wheel.writestr("word-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: word\nVersion: 1")
        wheel.writestr("word-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("word-1.dist-info/RECORD", "")
    lab.sh(
        lab.prefix,
        """git init -q www/site.git; cd www/site.git; echo hello >word; git add word
        git -c user.name=lab -c user.email=lab@site.test commit -qm word""",
    )
    pip = [sys.executable, "-m", "pip", "install", "-q", "--python-version=3.11"]
    options = ["--only-binary=:all:", "--target", folder / "libs"]
    subprocess.run([*pip, *options, "requests", "httpx"], check=True)
    node = conda.copy_in(folder, ["nodejs"])
    sandbox = ramet("create", "--network=none", *node, "--copy-in", f"{folder}/libs:libs")
    ramet("network", sandbox, "--broker", "api")
    for name, command in CLIENTS.items():
        assert ramet.sh(sandbox, command.format("https://api.test/v1/hello")) == "hello", name
        assert set(seen(lab)) == {("api.test", BEARER)}, name
