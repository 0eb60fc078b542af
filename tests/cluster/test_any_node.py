"""Any node answers any request."""

import base64
import hashlib
import json
import random
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from urllib.parse import quote

import pytest
from clusters import API_PORT, BUCKET, ETCD, HUB, program
from harness import Connection, eventually, give_to_user

SMALL = {"cpuCount": 1, "memoryMB": 256, "allow_internet_access": False}
ECHO = """
import socket
server = socket.create_server(("127.0.0.1", 9000))
print("ready", flush=True)
client, _ = server.accept()
head = client.recv(65536)
client.sendall(b"HTTP/1.1 101 Go\\r\\nConnection: Upgrade\\r\\nUpgrade: echo\\r\\n\\r\\n")
client.sendall(b"leaked" if b"ramet-link" in head.lower() else b"sealed")
while data := client.recv(65536):
    client.sendall(data)
"""
ANSWER_AT_END = """
import socket
server = socket.create_server(("127.0.0.1", 9000))
print("ready", flush=True)
client, _ = server.accept()
client.sendall(client.makefile("rb").read())
"""
SEND_THEN_READ = """
import socket, sys
server = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
server.sendall(sys.stdin.buffer.read())
server.shutdown(socket.SHUT_WR)
sys.stdout.buffer.write(server.makefile("rb").read())
"""


def test_a_node_with_an_empty_home_runs_what_another_brought(nodes):
    a, b, c = nodes
    assert a.names() == b.names() == c.names() == ["a", "b", "c"]
    assert "ready" in b("node", "ls")
    assert c.json("image", "ls") == a.json("image", "ls") != []
    assert (
        b("run", "--node", "c", "-m", "256M", "--cpus", "1", "-i", "--", "cat", input=b"in") == "in"
    )
    assert len(list((c.home / "kernels").iterdir())) == 1
    assert (b.home / "api-key").read_text() == (c.home / "api-key").read_text()


def test_a_snapshot_keeps_its_restrictions_on_another_node(nodes):
    a, b, _ = nodes
    source = a("create", "--node", "a", "-m", "256M", "--cpus", "1", "--network", "none")
    a("snapshot", "create", source, "closed")
    view = b.http("POST", "/sandboxes", {"templateID": "closed", "ramet": {"node": "c"}})[1]
    assert (view["ramet"]["node"], view["ramet"]["network"]["mode"]) == ("c", "none")


@pytest.mark.shard(7)
def test_the_sdk_works_through_any_node(nodes):
    a, b, c = nodes
    build = b.sdk("build", "small")
    sandbox = c.sdk("create", f"small:{build}")
    for node in nodes:
        assert [one["buildID"] for one in node.http("GET", "/v2/templates")[1]] == [build]
        assert len(node.http("GET", "/templates/small/builds")[1]) == 2
        assert node.http("GET", f"/v2/sandboxes/{sandbox}/logs?search=http.server")[1]["logs"]
    assert a.sh(sandbox, "cat /note") == "copied in"
    for node in nodes:
        assert node.sdk("use", sandbox, node.name) == {
            "port": f"{node.name}\n",
            "signed": f"{node.name}\n",
            "listed": [sandbox],
            "metadata": {"made": "by the SDK"},
            "domain": f"localhost:{API_PORT}",
        }
        assert (
            sandbox in node.http("GET", f"/sandboxes/metrics?sandbox_ids={sandbox}")[1]["sandboxes"]
        )
    assert a.sdk("pause", sandbox)
    assert b.sdk("use", sandbox, "again")["port"] == "again\n"
    assert c.sdk("kill", sandbox)
    assert not a.sdk("kill", sandbox)


def test_names_prefixes_and_upgrades_cross_nodes(nodes):
    a, b, c = nodes
    sandbox = a.create("--name", "web")
    assert b.inspect("web")["id"] == c.inspect(sandbox[:8])["id"] == sandbox
    assert f"taken by sandbox {sandbox}" in b.fails("create", "--name", "web", "--node", "b")
    assert "was not found" in c.fails("inspect", "nothing")
    assert "no node named 'z'" in c.fails("create", "--node", "z")

    b.background("web", "python3", "-c", ECHO)
    token = c.http("GET", f"/sandboxes/{sandbox}")[1]["trafficAccessToken"]
    with closing(Connection(c.home)) as connection:
        connection.connect()
        connection.sock.sendall(
            f"GET / HTTP/1.1\r\nHost: 9000-{sandbox}.test\r\ne2b-traffic-access-token: {token}\r\n"
            "Connection: Upgrade\r\nUpgrade: echo\r\n\r\n".encode()
        )
        with connection.sock.makefile("rb") as reply:
            assert b" 101 " in reply.readline()
            while reply.readline().strip():
                pass
            assert reply.read(6) == b"sealed"
            data = bytes(range(256)) * 4096
            with ThreadPoolExecutor() as pool:
                pool.submit(connection.sock.sendall, data)
                assert reply.read(len(data)) == data
        connection.sock.shutdown(socket.SHUT_RDWR)

    c("rm", "web")
    assert b.where(b.create("--name", "web")) == "b"


@pytest.mark.shard(8)
def test_a_forwarded_port_is_on_the_node_that_was_asked(nodes):
    a, b, c = nodes
    sandbox = a.create()
    a.sh(sandbox, "echo served > note")
    a.background(sandbox, "python3", "-um", "http.server", "8000", ready="Serving")

    def fetch(address):
        command = [*b.lab.own, "curl", "-s", "--noproxy", "*", f"http://{address}/note"]
        return subprocess.run(command, stdout=subprocess.PIPE, check=False)

    address = b("port", sandbox, "8000")
    assert fetch(address).stdout == b"served\n"
    for node in (c, b):
        a("pause", sandbox)
        assert fetch(address).stdout == b""
        a("resume", sandbox, "--node", node.name)
        assert fetch(address).stdout == b"served\n"
    assert b("port", sandbox, "8000") == address

    # The guest answers only once the client has finished sending.
    a.background(sandbox, "python3", "-c", ANSWER_AT_END)
    data = random.Random(0).randbytes(3 << 20)
    port = c("port", sandbox, "9000").partition(":")[2]
    client = [*c.lab.own, sys.executable, "-c", SEND_THEN_READ, port]
    assert subprocess.check_output(client, input=data, timeout=120) == data
    a("rm", sandbox)
    eventually(lambda: fetch(address).returncode == 7, "the port to close")


def test_a_bound_sandbox_ends_with_its_connection_to_another_node(nodes):
    a, _, c = nodes
    with closing(Connection(c.home)) as connection:
        body = SMALL | {"ramet": {"bound": True, "node": "a"}}
        connection.request("POST", "/sandboxes", json.dumps(body))
        sandbox = json.load(connection.getresponse())["sandboxID"]
        assert a.sh(sandbox, "echo alive") == "alive"
    eventually(lambda: not a.json("ls"), "the sandbox to end")


def test_a_retry_through_another_node_makes_no_second_sandbox(nodes):
    key = {"idempotency-key": "once"}
    replies = [node.http("POST", "/sandboxes", SMALL, key) for node in nodes]
    assert [status for status, _, _ in replies] == [201] * 3
    assert {body["sandboxID"] for _, body, _ in replies} == {nodes[0]("ls", "-q")}

    sandbox = nodes[0]("ls", "-q")
    nodes[0]("node", "drain", nodes[0].where(sandbox))
    assert {node.http("POST", "/sandboxes", SMALL, key)[1]["sandboxID"] for node in nodes} == {
        sandbox
    }


def test_a_retried_fork_makes_no_duplicates_wherever_its_parent_has_gone(nodes, site):
    a, b, c = nodes
    parent = a.create()

    def fork(key):
        body = {"count": 1, "timeout": 600, "ramet": {"node": "c"}}
        status, items, _ = b.http("POST", f"/sandboxes/{parent}/fork", body, key)
        assert status == 201, items
        return items[0]["sandbox"]["sandboxID"]

    def children():
        return set(a("ls", "-q").split()) - {parent}

    key = {"idempotency-key": "fork"}
    first = fork(key)
    a("pause", parent)
    a("resume", parent, "--node", "b")
    assert {fork(key)} == {first} == children()

    # The record as it stood before the reply, which is what a daemon leaves that dies then.
    records = json.loads(site.etcdctl("get", "-wjson", "--prefix", "/ramet/default/replies/"))
    record = max(records["kvs"], key=lambda one: one["mod_revision"])
    name, made = base64.b64decode(record["key"]).decode(), f"--rev={record['create_revision']}"
    [unfinished] = json.loads(site.etcdctl("get", "-wjson", made, name))["kvs"]
    site.etcdctl("put", name, given=base64.b64decode(unfinished["value"]))
    second = fork(key)
    assert children() == {second} != {first}
    assert len(c.vmms()) == 1

    # The control: without the key, each request counts.
    assert {second, fork({})} == children() != {second}


def test_the_link_and_the_api_refuse_strangers(nodes, site):
    a, b, _ = nodes
    sandbox = a.create()
    link = f"https://{a.lab.address}:7071"
    key = (a.home / "api-key").read_text().strip()
    for header in ("x-nothing: 1", f"x-api-key: {key}", "ramet-link-key: " + "0" * 64):
        assert site.curl("-k", "-H", header, f"{link}/v2/sandboxes")[0] == 401

    api = f"http://{b.lab.address}:{API_PORT}"
    own_key = ("-H", "x-api-key: " + (b.home / "api-key").read_text().strip())
    assert site.curl(*own_key, f"{api}/sandboxes/{sandbox}")[0] == 200
    assert site.curl("-H", "ramet-link-placed: true", f"{api}/sandboxes/{sandbox}")[0] == 401
    assert site.curl(*own_key, f"{api}/ramet/v1/link/room", body=b"{}")[0] == 501
    assert b.rpc(sandbox, "List", {})[0] == 200
    assert b.rpc(sandbox, "List", {}, token="0" * 64)[0] == 401

    stored = site.etcdctl("get", "--prefix", "/")
    assert sandbox.encode() in stored
    assert a.token(sandbox).encode() not in stored


def test_a_signed_url_makes_no_node_read_the_records(nodes, site):
    a, b, _ = nodes
    ballast = 30_000

    def download(token):
        digest = hashlib.sha256(f"/etc/hostname:read::{token}".encode()).digest()
        signature = quote(f"v1_{base64.b64encode(digest).decode().rstrip('=')}", safe="")
        return b.http("GET", f"/files?path=/etc/hostname&signature={signature}")[0]

    def read_from_etcd(work):
        def sent():
            lines = site.curl(f"{ETCD}/metrics")[1].decode().splitlines()
            name = "etcd_network_client_grpc_sent_bytes_total "
            return float(next(line for line in lines if line.startswith(name)).split()[1])

        before = sent()
        work()
        return sent() - before

    download("none")  # so that the node has caught up with any compaction of another test
    sandbox = a.create("--env", "BALLAST=" + "x" * ballast)
    token = a.token(sandbox)
    forged = []
    # Each node reads the records once a minute for the history's limits, which may spoil a try.
    tries = (read_from_etcd(lambda: forged.extend(map(download, range(10)))) for _ in range(4))
    assert any(sent < ballast for sent in tries)
    assert set(forged) == {401}
    assert read_from_etcd(lambda: b("ls")) > ballast  # the control
    assert download(token) == 200

    # A node finds a sandbox of which it has not heard yet, also if etcd has forgotten its history.
    [child] = a.fork(sandbox)
    assert download(a.token(child)) == 200
    [child] = a.fork(sandbox)
    a("rm", sandbox)
    revision = json.loads(site.etcdctl("get", "none", "-w", "json"))["header"]["revision"]
    site.etcdctl("compaction", str(revision))
    assert (download(a.token(child)), download(token)) == (200, 401)


def test_a_node_that_does_not_belong_is_refused(nodes, new_node, template):
    stranger = new_node("d")
    assert "another cluster key" in stranger.set_up(key="k" * 32).fails("ls")
    assert "shorter than 32" in stranger.set_up(key="short").fails("ls")
    assert "belongs to another cluster" in stranger.set_up("name = other").fails("ls")
    assert "AWS_ACCESS_KEY_ID" in stranger.set_up().fails("ls", env={"AWS_ACCESS_KEY_ID": ""})
    assert "HTTP 403" in stranger.fails("ls", env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    (stranger.home / "cluster-key").unlink()
    assert "openssl rand" in stranger.fails("ls")
    assert "already named 'a'" in new_node("a", home="twin").set_up().fails("ls")
    assert nodes[0].names() == ["a", "b", "c"]

    # A home brings its snapshots along, but has to part with its sandboxes.
    veteran = new_node("e").copy_from(template)
    sandbox = veteran("create", "--network=none")
    veteran.sh(sandbox, "echo from before > note")
    veteran("snapshot", "create", sandbox, "old")
    veteran("shutdown")
    assert "1 sandboxes from outside it" in veteran.set_up().fails("ls")
    assert veteran.configure("").sh(sandbox, "cat note") == "from before"
    veteran("shutdown", "--kill")
    assert "e" in veteran.set_up(key=f"\ufeff{veteran.site.key} \r").names()
    veteran("shutdown")
    assert nodes[1]("run", "--from", "old", "--", "cat", "note") == "from before"
    assert veteran.configure("")("run", "--from", "old", "--", "cat", "note") == "from before"
    assert "in no cluster" in veteran.fails("node", "ls")
    veteran.stop()


def test_a_cluster_on_etcd_with_tls_and_a_folder_of_the_bucket(new_node, site, folder):
    url, pem, key = f"https://{HUB}:2479", folder / "etcd.pem", folder / "etcd.key"
    make = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=test
        -addext subjectAltName=IP:{HUB} -keyout {key} -out {pem}"""
    subprocess.run(make.split(), check=True)
    give_to_user(folder)
    argv = [
        program("etcd"),
        f"--data-dir={folder}/data",
        "--listen-peer-urls=http://127.0.0.1:2480",
    ]
    argv += [f"--listen-client-urls={url}", f"--advertise-client-urls={url}", "--client-cert-auth"]
    argv += [f"--cert-file={pem}", f"--key-file={key}", f"--trusted-ca-file={pem}"]
    login = ("--cacert", pem, "--cert", pem, "--key", key)
    etcd = site.serve("etcd-tls", argv, lambda: site.curl(*login, f"{url}/health")[0] == 200)

    node = new_node("secure").set_up()
    settings = f"[cluster]\netcd = {url}\ns3 = {BUCKET}/second/one/\n"
    assert "certificate" in node.configure(settings).fails("ls")
    settings += f"etcd_ca_file = {pem}\n"
    assert "etcd is unavailable" in node.configure(settings).fails("ls")
    node.configure(f"{settings}etcd_certificate = {pem}\netcd_key = {key}\nnode = secure")
    assert node.names() == ["secure"]
    site.s3("PUT", "/second/one/packs/" + "1" * 64, b"stray")
    assert node.json("gc")["s3_freed_bytes"] == len(b"stray")
    assert site.stored("second") == {"one/cluster"}
    node.stop()
    etcd.stop()
