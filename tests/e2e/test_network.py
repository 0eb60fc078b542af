"""What a guest can reach, in a lab with no route out. Each denial has an allowed control."""

import json
import lzma
import os
import shutil
import signal
from pathlib import Path

import pytest
from harness import eventually, kill_daemon
from lab import CLOSED, HOST, SITE

pytestmark = pytest.mark.xdist_group("lab")

UDP = """
import socket, sys
udp = socket.socket(type=socket.SOCK_DGRAM)
udp.settimeout(60)
udp.connect((sys.argv[1], 7))
udp.send(b"x" * 8900)
try:
    print(len(udp.recv(65535)))
except ConnectionRefusedError:
    print("refused")
"""

# Holds a connection of each kind across a fork, then says which of them still work.
HOLDER = f"""
import os, socket, time
tcp = socket.create_connection(("{SITE}", 7))
tcp.recv(100)
udp, loose = socket.socket(type=socket.SOCK_DGRAM), socket.socket(type=socket.SOCK_DGRAM)
udp.connect(("{SITE}", 7))
loose.bind(("", 5000))
server = socket.create_server(("", 9000))
inside = socket.create_connection(("10.0.2.2", 9000))
accepted = server.accept()[0]
print("ready", flush=True)
while not os.path.exists("go"):
    time.sleep(0.2)
for name, out, back in (("tcp", tcp, tcp), ("udp", udp, udp), ("inside", inside, accepted)):
    try:
        out.send(os.uname().nodename.encode() + b"\\n")
        print(name, bool(back.recv(100)))
    except OSError:
        print(name, False)
"""

# The guest's device goes to a namespace that then has no process in it, and that no mount
# holds. A veth pair joins that to the first namespace, and another to a second container.
CONTAINERS = f"""
import ctypes, os, socket, subprocess, time
libc, NEWNET = ctypes.CDLL(None), 0x40000000
def ip(*commands):
    for command in commands:
        subprocess.run(["./busybox", "ip", *command.split()], check=True)
def enter(namespace=None):
    assert (libc.setns(namespace, NEWNET) if namespace else libc.unshare(NEWNET)) == 0
    ip("link set lo up")
    return os.open("/proc/self/ns/net", os.O_RDONLY)
def pair(server, address):
    return socket.create_connection((address, 9000)), server.accept()[0]
first = os.open("/proc/self/ns/net", os.O_RDONLY)
at_first = socket.create_server(("", 9000))
holders, namespaces = [], []
for _ in range(2):
    namespaces.append(enter())
    holders.append(subprocess.Popen(["sleep", "1000"]))
enter(first)
ip("link add type veth", "link add type veth", f"link set veth3 netns {{holders[1].pid}}")
ip(*(f"link set {{name}} netns {{holders[0].pid}}" for name in ("eth0", "veth1", "veth2")))
ip("addr add 172.17.0.1/24 dev veth0", "link set veth0 up")
enter(namespaces[1])
ip("addr add 172.18.0.3/24 dev veth3", "link set veth3 up")
at_second = socket.create_server(("", 9000))
enter(namespaces[0])
for name, address in (("eth0", "10.0.2.2"), ("veth1", "172.17.0.2"), ("veth2", "172.18.0.2")):
    ip(f"addr add {{address}}/24 dev {{name}}", f"link set {{name}} up")
ip("route add default via 10.0.2.1")
tcp, udp = socket.create_connection(("{SITE}", 7)), socket.socket(type=socket.SOCK_DGRAM)
tcp.recv(100)
udp.connect(("{SITE}", 7))
own = socket.create_server(("", 9000))
pairs = [(tcp, tcp), (udp, udp), pair(own, "127.0.0.1"), pair(own, "10.0.2.2")]
pairs += [pair(at_first, "172.17.0.1"), pair(at_second, "172.18.0.3")]
enter(first)
for holder in holders:
    holder.kill()
    holder.wait()
print("ready", flush=True)
while not os.path.exists("go"):
    time.sleep(0.2)
for out, back in pairs:
    try:
        out.send(os.uname().nodename.encode() + b"\\n")
        print(bool(back.recv(100)))
    except OSError:
        print(False)
"""


def reaches(ramet, sandbox, *targets):
    """For each of curl's argument lists, whether the server's hello came back."""
    lines = (f'echo "[$(curl -fsm 100 --cacert cert.pem {target}/hello)]"' for target in targets)
    return [answer == "[hello]" for answer in ramet.sh(sandbox, "\n".join(lines)).split("\n")]


def entries(ramet, sandbox, outcome):
    listed = ramet.json("egress", sandbox)["entries"]
    return {
        (one["protocol"], one["name"] or one["address"]): one
        for one in listed
        if one["outcome"] == outcome
    }


def network_processes(ramet):
    found = ramet.processes()
    return {pid for pid in found if Path(f"/proc/{pid}/comm").read_text() == "ramet-net\n"}


@pytest.mark.shard(1)
def test_curl_git_and_pip_work_before_and_after_a_fork(lab, networked):
    lab.sh(
        lab.prefix,
        """git init -q repo; cd repo; echo cloned >file; git add file
        git -c user.name=lab -c user.email=lab@site.test commit -qm first
        git clone -q --bare . ../www/repo.git
        mkdir -p ../www/simple/tiny tiny-1.dist-info; echo 'print("installed")' >tiny.py
        printf 'Metadata-Version: 2.1\\nName: tiny\\nVersion: 1\\n' >tiny-1.dist-info/METADATA
        printf 'Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n' >tiny-1.dist-info/WHEEL
        touch tiny-1.dist-info/RECORD
        python3 -m zipfile -c ../www/simple/tiny/tiny-1-py3-none-any.whl tiny*""",
    )
    script = """mkdir $HOSTNAME; cd $HOSTNAME
        curl -fsS --cacert ../cert.pem https://site.test/hello; echo
        git -c http.sslCAInfo=$HOME/cert.pem clone -q https://site.test/repo.git; cat repo/file
        pip install -q --disable-pip-version-check --no-cache-dir --no-compile --cert ../cert.pem \
            -i https://site.test/simple --target . tiny; python3 -c 'import tiny'"""
    parent = networked.create("--allow", "site.test")
    assert networked.sh(parent, script).split() == ["hello", "cloned", "installed"]
    assert networked.sh(networked.fork(parent)[0], script).split() == [
        "hello",
        "cloned",
        "installed",
    ]


def test_bytes_pass_unchanged_and_are_counted(lab, networked):
    digest = lab.sh(lab.prefix, "head -c 8M /dev/urandom >www/big; md5sum <www/big").split()[0]
    script = f"""curl -fsS site.test/big | curl -fsS --data-binary @- site.test/echo | md5sum
        python3 -c '{UDP}' {SITE}"""
    result = networked.json("run", "--shell", script)
    assert result["stdout"].split() == [digest, "-", "8900"]
    egress = result["egress"]
    assert (egress["denied"], egress["failed"]) == (0, 0)
    [web] = [one for one in egress["entries"] if one["port"] == 80]
    assert (web["name"], web["address"], web["count"]) == ("site.test", SITE, 2)
    assert (web["sent_bytes"] >> 20, web["received_bytes"] >> 20) == (8, 16)


def test_with_public_only_no_rule_opens_a_closed_range(networked):
    targets = (SITE, HOST, CLOSED["private"])
    rules = ("--allow", ",".join(targets))
    sandbox = networked.create(*rules, "--public-only")
    assert reaches(networked, sandbox, *targets) == [True, False, False]
    networked("network", sandbox, *rules)
    assert reaches(networked, sandbox, *targets) == [True, True, True]
    networked("network", sandbox, "--public-only")
    assert reaches(networked, sandbox, *targets) == [True, False, False]


def test_public_denies_the_host_and_closed_ranges_in_every_spelling(lab, networked):
    spellings = ["10.0.2.1", "host.ramet.internal", "private.test", "self.test", "0x0a4d000a"]
    closed = [HOST, *CLOSED.values(), *spellings, "[::ffff:10.77.0.10]"]
    sandbox = networked.create()
    assert reaches(networked, sandbox, SITE, *closed) == [True] + [False] * len(closed)
    assert networked("exec", sandbox, "--", "python3", "-c", UDP, CLOSED["private"]) == "refused"
    assert [one["host"] for one in lab.requests() if "dns" not in one] == [SITE]
    denied = entries(networked, sandbox, "denied")
    assert (
        denied["tcp", HOST]["reason"] == denied["dns", "self.test"]["reason"] == "the host itself"
    )
    assert "a private range" in networked("egress", sandbox)

    networked("network", sandbox, "--allow", "0.0.0.0/0,private.test")
    assert reaches(networked, sandbox, SITE, "private.test", HOST) == [True, False, False]
    ranges = f"10.77.0.0/16,100.64.0.0/10,169.254.77.10,127.0.0.1:80,{HOST}"
    networked("network", sandbox, "--network", "public", "--allow", ranges)
    assert reaches(networked, sandbox, *closed) == [True] * len(closed)


def test_an_allowed_name_opens_nothing_else(lab, networked):
    sandbox = networked.create("--allow", "site.test", "--allow", "*.wild.test:443")
    allowed = ["site.test", "https://site.test", "https://site.test:8443", "https://a.wild.test"]
    assert reaches(networked, sandbox, *allowed) == [True] * 4
    lab.requests()

    denied = [
        "other.test",
        "a.wild.test",
        SITE,
        "-H Host:other.test site.test",
        f"--resolve other.test:443:{SITE} https://other.test",
        f"--resolve other.test:8443:{SITE} https://other.test:8443",
        f"-k https://{SITE}",
    ]
    assert reaches(networked, sandbox, *denied) == [False] * len(denied)
    assert networked("exec", sandbox, "--", "python3", "-c", UDP, "site.test") == "refused"
    assert [
        one for one in lab.requests() if one.get("dns") not in ("a.wild.test", "site.test")
    ] == []

    # The second request on a connection is checked too.
    both = "curl -s site.test/hello --next -s -H Host:other.test site.test/hello"
    assert (
        networked.sh(sandbox, both)
        == "helloramet's network policy denies this: not an allowed name"
    )
    talk = "exec 3<>/dev/tcp/site.test/7; echo {} >&3; head -2 <&3"
    assert networked.sh(sandbox, talk.format("SSH-2.0")) == "welcome\nSSH-2.0"
    assert "403" in networked.sh(sandbox, talk.format("-e 'GET / HTTP/1.1\\r\\nHost: x\\r\\n\\r'"))

    child = networked.fork(sandbox)[0]
    assert reaches(networked, child, "site.test", "other.test") == [True, False]
    message = networked.fails("run", "--allow", "site.test", "--", "curl", "other.test", status=6)
    assert "the network policy denied other.test (not an allowed name)" in message


def test_none_denies_all_and_a_change_cuts_what_it_no_longer_allows(lab, networked):
    sandbox = networked.create("--network", "none")
    assert reaches(networked, sandbox, "site.test", SITE) == [False, False]
    assert lab.requests() == []

    networked("network", sandbox, "--allow", "site.test,other.test")
    kept, cut = (
        networked.background(sandbox, "curl", "-sN", f"{name}/drip", ready="drip")
        for name in ("site.test", "other.test")
    )
    body = {"allowOut": ["site.test"], "denyOut": ["0.0.0.0/0"]}
    assert networked.http("PUT", f"/sandboxes/{sandbox}/network", body)[0] == 204
    networked.run("wait", sandbox, cut)
    assert [str(one["pid"]) for one in networked.json("ps", sandbox)] == [kept]

    for rule in ("", "http://site.test", "::1", "0x7f.1", "site.test:0", "10.0.0.0/33", "a..b"):
        assert "cannot allow" in networked.fails("network", sandbox, "--allow", f"{rule},x.test")
    networked("pause", sandbox)
    networked("shutdown")
    networked("resume", sandbox)
    assert reaches(networked, sandbox, "site.test", "other.test") == [True, False]


def test_root_in_the_guest_gains_nothing(lab, networked):
    script = f"""
import fcntl, random, socket, struct
control = socket.socket(type=socket.SOCK_DGRAM)
raw = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
raw.bind(("eth0", 0))
rand = random.Random(6)
for _ in range(3000):
    start = bytes(12) + rand.choice([b"\\x08\\x06", b"\\x08\\x00\\x45", b"\\x86\\xdd"])
    frame = bytearray(start + rand.randbytes(rand.randrange(20, 200)))
    frame[16:18], frame[23] = struct.pack(">H", len(frame) - 14), rand.choice([1, 6, 17])
    frame[20:22] = rand.choice([bytes(2), frame[20:22]])
    frame[24:26], frame[30:34] = bytes(2), socket.inet_aton("{CLOSED["private"]}")
    total = sum(struct.unpack(">10H", frame[14:34]))
    frame[24:26] = struct.pack(">H", 0xffff - total % 0xffff)
    raw.send(frame)
def inet(text): return struct.pack("H2x4s8x", socket.AF_INET, socket.inet_aton(text))
fcntl.ioctl(control, 0x8916, b"eth0".ljust(16, b"\\0") + inet("10.0.2.5"))
route = inet("0.0.0.0") + inet("10.0.2.1") + inet("0.0.0.0")
fcntl.ioctl(control, 0x890B, bytes(8) + route + b"\\3" + bytes(63))
open("/etc/resolv.conf", "w").write("nameserver 10.0.2.1\\nnameserver 10.0.2.3\\noptions timeout:1")
open("/etc/hosts", "a").write("{CLOSED["private"]} site.test\\n{SITE} other.test a.wild.test\\n")
"""
    sandbox = networked.create("--allow", "site.test,a.wild.test")
    assert reaches(networked, sandbox, "site.test") == [True]
    before = network_processes(networked)
    networked("exec", sandbox, "-u", "root", "--", "python3", "-c", script)
    lab.requests()
    assert reaches(networked, sandbox, "site.test", "other.test", "api.test") == [False] * 3
    assert lab.requests() == []
    assert reaches(networked, sandbox, "a.wild.test") == [True]
    assert network_processes(networked) == before


@pytest.mark.core
def test_a_child_loses_its_outside_connections_and_the_parent_keeps_them(lab, networked):
    parent = networked.create()
    pid = networked.background(parent, "python3", "-S", "-c", HOLDER)
    [child] = networked.json("fork", parent)
    assert "unconnected UDP socket" in child["reseal"]["shared"][0]["what"]
    assert "connections" in [step["name"] for step in child["reseal"]["steps"]]

    works = {}
    for one in (child["id"], parent):
        networked.sh(one, "touch go")
        works[one] = networked("wait", one, pid).split()[2::2]
    assert works == {parent: ["True"] * 3, child["id"]: ["False", "False", "True"]}
    assert lab.requests() == [{"tcp": parent}, {"udp": f"{parent}\n"}]


@pytest.mark.long
def test_a_child_loses_the_outside_connections_of_its_containers_too(lab, networked, folder):
    veth = folder / "veth.ko"
    veth.write_bytes(lzma.decompress(next(networked.home.glob("kernels/*/*/veth")).read_bytes()))
    busybox = shutil.which("busybox")
    parent = networked.create("--copy-in", f"{veth}:veth.ko", "--copy-in", f"{busybox}:busybox")
    networked.root(parent, "~user/busybox insmod ~user/veth.ko")
    script = f"import os; os.chdir('/home/user')\n{CONTAINERS}"
    pid = networked.background(parent, "python3", "-S", "-c", script, user="root")
    [child] = networked.fork(parent)

    works = {}
    for one in (child, parent):
        networked.sh(one, "touch go")
        works[one] = networked("wait", one, pid).split()[1:]
    assert works == {parent: ["True"] * 6, child: ["False"] * 2 + ["True"] * 4}
    assert lab.requests() == [{"tcp": parent}, {"udp": f"{parent}\n"}]


def test_no_frame_leaves_before_the_reseal_has_ended(lab, networked):
    send = f"python3 -c \"import socket; socket.socket(type=2).sendto(b'$1', ('{SITE}', 7))\""
    parent = networked.create()
    assert reaches(networked, parent, SITE) == [True]
    for event in ("after-fork", "after-resume"):
        path = f"/etc/ramet/hooks/{event}.d/send"
        text = f"#!/bin/sh\nset {event}\n{send}; sleep 1"
        networked(
            "exec",
            parent,
            "-iu",
            "root",
            "--",
            "install",
            "-D",
            "/dev/stdin",
            path,
            input=text.encode(),
        )
    lab.requests()
    assert reaches(networked, networked.fork(parent)[0], SITE) == [True]
    # The parent's hook is the control: its network is never interrupted.
    assert [one["udp"] for one in lab.requests() if "udp" in one] == ["after-resume"]


def test_the_network_process_is_jailed_and_its_crash_costs_only_its_connections(lab, networked):
    first = networked.create()
    second = networked.fork(first)[0]
    assert network_processes(networked) == set()
    drip = ("curl", "-sN", "site.test/drip")
    lost = networked.background(first, *drip, ready="drip")
    [pid] = network_processes(networked)
    kept = networked.background(second, *drip, ready="drip")
    daemon = networked.daemon_pid()
    assert os.readlink(f"/proc/{pid}/ns/net") != os.readlink(f"/proc/{daemon}/ns/net")
    assert not Path(f"/proc/{pid}/root{networked.home}").exists()

    os.kill(pid, signal.SIGKILL)
    assert networked.run("wait", first, lost).returncode != 0
    assert reaches(networked, first, "site.test") == [True]
    assert [str(one["pid"]) for one in networked.json("ps", second)] == [kept]

    processes = network_processes(networked)
    kill_daemon(networked)
    eventually(lambda: not processes & networked.processes(), "the network processes to end")
    networked.run("wait", second, kept)  # by a close or a reset, whichever process ends first
    assert networked.json("ps", second) == []
    assert reaches(networked, second, "site.test") == [True]


def test_other_records_and_dns_over_tcp(lab, networked):
    script = """
import socket
query = bytes.fromhex("1234 0100 0001 0000 0000 0000") + b"\\4site\\4test\\0\\0\\x10\\0\\1"
tcp = socket.create_connection(("10.0.2.10", 53))
for name in (b"site", b"nope"):
    tcp.send(bytes([0, len(query)]) + query.replace(b"site", name))
    print(tcp.recv(999).endswith(b"\\4text"))
"""
    assert networked("run", "--allow", "site.test", "--", "python3", "-c", script) == "True\nFalse"
    assert lab.requests() == [{"dns": "site.test"}]


@pytest.mark.shard(1)
def test_an_upstream_proxy_carries_all_that_is_allowed(lab, networked):
    networked("shutdown")
    networked.configure(f"[network]\nproxy = http://me:p%40ss@{SITE}:3128\n")
    sandbox = networked.create("--allow", "site.test,hidden.test,private.test")
    assert reaches(networked, sandbox, "https://site.test", "https://hidden.test") == [True, True]
    assert networked.sh(sandbox, "curl -s hidden.test/hello") == "proxied hidden.test"
    assert reaches(networked, sandbox, "https://other.test", "https://private.test") == [False] * 2
    proxied = [one for one in lab.requests() if one.get("port") == 3128]
    paths = ["site.test:443", "hidden.test:443", "http://hidden.test/hello"]
    assert [one["path"] for one in proxied] == paths
    assert {one["proxy-authorization"] for one in proxied} == {"Basic bWU6cEBzcw=="}

    networked("network", sandbox, "--network", "public")
    for host in ("private.test", CLOSED["private"]):
        assert "denies" in networked.sh(sandbox, f"curl -s -H Host:{host} site.test/hello")
    assert (
        networked.sh(sandbox, "curl -s -H Host:other.test site.test/hello") == "proxied other.test"
    )
    networked("network", sandbox, "--allow", SITE)
    assert networked.sh(sandbox, f"curl -s {SITE}/hello") == f"proxied {SITE}"
    assert "denies" in networked.sh(sandbox, f"curl -s -H Host:hidden.test {SITE}/hello")
    assert "p%40ss" not in json.dumps(networked.json("egress", sandbox))
