"""Writes the seeds of each fuzz target into FOLDER/TARGET. They are the same each time."""

import gzip
import hashlib
import io
import json
import struct
import sys
import tarfile
from pathlib import Path

HEX = "0123456789abcdef" * 4


def u32(*numbers):
    return struct.pack(f">{len(numbers)}I", *numbers)


def u64(*numbers):
    return struct.pack(f">{len(numbers)}Q", *numbers)


def sized(data, width=4):
    return len(data).to_bytes(width, "big") + data


def text(*values):
    return b"".join(sized(value.encode() + b"\0") for value in values)


def texts(*values):
    return u32(len(values)) + text(*values)


def frame(payload, kind=0x80):
    return bytes([kind]) + u32(1) + sized(payload) + b"\xa5"


def lines(*documents):
    return b"".join(json.dumps(one, separators=(",", ":")).encode() + b"\n" for one in documents)


def tar(*members):
    """Each is (name, contents), or (name, type, target)."""
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for name, *rest in members:
            info = tarfile.TarInfo(name)
            info.mode = 0o6755
            if len(rest) == 2:
                info.type, info.linkname = rest
                archive.addfile(info)
            else:
                info.size = len(rest[0])
                info.pax_headers = {"SCHILY.xattr.user.a": "b"} if "attr" in name else {}
                archive.addfile(info, io.BytesIO(rest[0]))
        return out.getvalue() + bytes(1024)


def elf(sections):
    """With a note for the PVH entry."""
    names = b"\0" + b"".join(name + b"\0" for name in sections)
    note = struct.pack("<III4s", 4, 0, 18, b"Xen")
    start = 64 + 56 + 64 * (len(sections) + 1)
    header = b"\x7fELF\2".ljust(16, b"\0") + struct.pack(
        "<HHIQQQIHHHHHH", 2, 62, 1, 0, 64, 120, 0, 64, 56, 1, 64, len(sections) + 1, 0
    )
    table, body = b"", note
    for name, data in {b"": names, **sections}.items():
        place = (start + len(body), len(data))
        table += struct.pack("<IIQQQQ24x", names.index(name + b"\0"), 1, 0, 0, *place)
        body += data
    return header + struct.pack("<IIQQQQQQ", 4, 0, start, 0, 0, len(note), 0, 0) + table + body


def agent():
    def output(end, status, errors=b""):
        streams = u64(0) + sized(b"out") + u64(3, 0) + sized(errors) + u64(0)
        return frame(streams + u32(end, status, 0))

    hello = frame(u32(3) + b"\1" + u32(0))
    listed = frame(u32(7) + text("/") + texts("sh", "-c")) + frame(text("tag") + texts("A=b"))
    started = hello + listed + frame(u32(7)) + frame(u64(0))
    entry = text("/a/b") + u32(0o120777, 0o40755) + u64(5) + text("user", "group") + u64(9)
    root = ("root", tarfile.DIRTYPE, "")
    findings = b"\2" + text("a") + b"\1\0" + text("", "b") + b"\1\2" + text("why")
    return {
        "agent_frames": [frame(texts("a", "bc")) + bytes(3) + frame(b"", 1)],
        "agent_replies": [
            started + output(0, 0) + output(1, 0),
            started + output(1, 512, b"no \x1b[0m"),
            hello + frame(u32(2) + text("none"), 0x81),
        ],
        "agent_file_entry": [entry + u32(1) + u64(2, 3) + text("c", "/a/c", "key", "value")],
        "agent_survey": [
            b"\x03" + u32(2, 5) + text("python") + u32(3, 6) + text("n") + u32(144),
            b"\x04" + findings + u32(1, 5) + text("python") + sized(b"\0\1"),
            b"\x04" + findings + u32(2, 5) + text("python") + sized(b"\0"),
        ],
        "agent_tree": [
            tar(("root", b"a file")),
            tar(root, ("root/a", b"text"), ("root/b", tarfile.LNKTYPE, "root/a")),
            tar(root, ("root/up", tarfile.SYMTYPE, "../.."), ("root/up/outside", b"text")),
            tar(root, ("root/a", tarfile.LNKTYPE, "root/../../outside")),
            tar(root, ("root/a", tarfile.FIFOTYPE, ""), ("root/../beside", b"")),
        ],
    }


def cluster():
    entry = f"<Contents><Key>objects/{HEX}</Key><Size>7</Size></Contents>"
    more = "<IsTruncated>true</IsTruncated><NextContinuationToken>a&amp;</NextContinuationToken>"
    return {"s3_listing": [f"<ListBucketResult>{more}{entry}</ListBucketResult>".encode()]}


def guest():
    return {
        "guest_maps": [
            b"2000-3000 r-xp 0 00:01 2 /lib/libcrypto.so.3 (deleted)\n"
            b"3000-4000 r-xp 0 00:01 3 /bin/python3.11\n7000-8000 rw-p 0 00:00 0\nVmFlags: rd wf\n"
        ],
        "guest_program": [elf({b".bss": b"", b".rodata": b"a reseed_time_interval"})],
    }


def net():
    name = b"\0\0" + sized(sized(b"\0" + sized(b"site.test", 2), 2), 2)
    hello = b"\1" + sized(b"\3\3" + bytes(33) + b"\0\2\x13\1\1\0" + sized(name, 2), 3)
    record = b"\x16\3\1"
    chunked = b"Transfer-Encoding: chunked\r\n\r\n3\r\nabc\r\n0\r\n\r\n"
    counted = b"Content-Length: 2\r\n\r\nab"
    post = b"POST /a HTTP/1.1\r\nHost: site.test:80\r\n"
    packet = bytes(12) + b"\x08\0\x45" + bytes(8) + b"\6" + bytes(16)
    allow = ["*.site.test:443", "site.test", "10.0.0.0/8:80", "host:8080"]
    return {
        "net_dns": [b"\x12\x34\1\0\0\1\0\0\0\0\0\0\4Site\4test\0\0\1\0\1"],
        "net_sni": [record + sized(hello[:9], 2) + record + sized(hello[9:], 2)],
        "net_http_requests": [post + chunked + post + counted, record + sized(hello, 2)],
        "net_http_response": [b"HTTP/1.1 200 OK\r\n" + body for body in (chunked, counted)],
        "net_ethernet": [sized(packet) + sized(bytes(12) + b"\x08\6" + bytes(28))],
        "net_policy": [
            lines({"mode": "none", "allow": allow}),
            lines({"mode": "public", "allow": [], "deny": ["192.0.2.0/24"]}),
        ],
        "net_broker_path": [b"/v1/a%20b/.c?d=../e", b"/v1/%2e%2e/a"],
    }


def images():
    def describe(kind, data):
        digest = "sha256:" + hashlib.sha256(data).hexdigest()
        return {"mediaType": f"application/vnd.oci.{kind}", "digest": digest, "size": len(data)}

    def blob(data):
        return "blobs/sha256/" + hashlib.sha256(data).hexdigest(), data

    settings = b"IKCFG_ST" + gzip.compress(b"CONFIG_VMGENID=y\n", mtime=0) + b"IKCFG_ED"
    kernel = elf({b".modinfo": b"depends=a,b-c\0", b".rodata": b"Linux version 6.1 (a)" + settings})
    payload = gzip.compress(kernel, mtime=0)
    setup = bytearray(1024)
    setup[0x1F1], setup[0x202:0x206] = 1, b"HdrS"
    setup[0x24C:0x250] = struct.pack("<I", len(payload))

    small = tar(("file", b"text"))
    layer = tar(
        ("a", tarfile.DIRTYPE, ""),
        ("a/attr", b"text"),
        ("hard", tarfile.LNKTYPE, "a/attr"),
        ("soft", tarfile.SYMTYPE, "/a/../a"),
        ("soft/.wh.attr", b""),
        ("a/.wh..wh..opq", b""),
    )
    platform = {"os": "linux", "architecture": "amd64"}
    defaults = {"Env": ["A=b=c", "=d"], "User": "1:2", "WorkingDir": "a/../b"}
    rootfs = {"type": "layers", "diff_ids": [describe("", small)["digest"]]}
    config = lines(platform | {"config": defaults, "rootfs": rootfs})
    parts = {
        "config": describe("image.config.v1+json", config),
        "layers": [describe("image.layer.v1.tar", small)],
    }
    manifest = lines({"schemaVersion": 2} | parts)
    listed = describe("image.manifest.v1+json", manifest) | {"platform": platform}
    index = lines({"schemaVersion": 2, "manifests": [listed]})
    saved = lines([{"Config": f"{HEX}.json", "RepoTags": ["a:b"], "Layers": [f"{HEX}.tar"]}])
    layout = ("oci-layout", lines({"imageLayoutVersion": "1.0.0"}))
    table = text("/work") + texts(HEX) + u32(0) + u64(4096, 8192)

    def stored(path, mode, size=0, link=""):
        fields = u32(mode, 0, 0, 1) + u64(0, 4096, size, 0) + text(link)
        return text(path) + fields + u32(1) + text("user.a") + sized(b"b")

    return {
        "image_head": [(b"ramet layered 1\n" + u32(len(table))).ljust(4096, b"\0") + table],
        "image_unpacker": [
            b"\1"
            + sized(
                b"\0"
                + text("a/b", "", "")
                + u32(0o100644)
                + u64(0, 0, 0, 0, 5, 0)
                + text("user.a")
                + sized(b"b")
            )
            + b"\2"
            + sized(b"ab")
            + b"\3"
            + sized(u64(3))
            + b"\4"
            + sized(b"")
            + b"\5"
            + sized(b"")
        ],
        "image_layer_file": [
            stored("a", 0o40755)
            + stored("a/file", 0o100644, size=5)
            + stored("link", 0o120777, link="a")
            + (text("link/hard") + u32(0) + text("a/file"))
            + stored("a/.wh.gone", 0o100644)
        ],
        "image_kernel": [kernel, bytes(setup) + payload],
        "image_reference": [
            b"https://images.test:5000/team/my-app:v1.2",
            f"[::1]:5000/a/b@sha256:{HEX}".encode(),
            b"docker://alpine",
            b"docker.io/images.test/app",
            b"https://library/alpine",
        ],
        "image_challenge": [b'Basic realm=x, Bearer Realm = "http://a.test/?b=1,2",scope="c\\"d"'],
        "image_tar_path": [b"./a//b/../.../c/./..d/../"],
        "image_archive": [
            layer,
            gzip.compress(small, mtime=0),
            tar(layout, ("index.json", index), blob(manifest), blob(config), blob(small)),
            tar(("manifest.json", saved), (f"{HEX}.json", config), (f"{HEX}.tar", small)),
        ],
        "image_manifests": [index + manifest + config, manifest + config],
    }


def requests():
    def call(method, **params):
        return {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}

    steps = [
        {"type": "ENV", "args": ["A", "b"]},
        {"type": "RUN", "args": ["true", "root"], "force": True},
        {"type": "COPY", "args": ["a", "b", "", "0644"], "filesHash": HEX},
    ]
    order = {"name": "a:b", "tags": ["c"], "cpuCount": 1, "memoryMB": 512}
    login = {"type": "registry", "username": "a", "password": "b"}
    meta = {"io.modelcontextprotocol/protocolVersion": "2026-07-28", "progressToken": 1}
    command = {"sandbox_id": "a", "command": "true", "env": {"A": "b"}, "timeout_seconds": 5}
    return {
        "api_envelopes": [b"\0" + sized(lines({"a": [1, {"b": "c"}]})) + b"\2" + sized(b"{}")],
        "api_route": [b"GET /templates/a%2Fb/builds/c/status", b"POST /sandboxes"],
        "template_expand": [b"$A|${A}|${EMPTY:-d}|${EMPTY-d}|${A:+${B:-e}}|\\$A|$1"],
        "template_plan": [
            lines(order | {"fromImage": "a", "fromImageRegistry": login, "steps": steps}),
            lines({"fromTemplate": "a", "startCmd": "b", "readyCmd": "c"}),
        ],
        "mcp_session": [
            lines(call("initialize", protocolVersion="2025-06-18"), call("ping")),
            lines(call("initialize", protocolVersion="2025-03-26"), [call("ping", a="\ud83d")]),
            lines(call("initialize", protocolVersion="2025-03-26"), [call("ping"), call("x")]),
            lines(call("server/discover", _meta=meta)),
            lines(call("tools/call", name="sandbox_exec", arguments=command)),
            lines(call("tools/call", name="workspace_diff", arguments={"paths": ["a"]})),
            lines({"method": "notifications/cancelled", "params": {"requestId": 1}}),
        ],
    }


def settings():
    ini = (
        "[limits]\nmax_sandboxes = 7\nreseal_timeout = 1m30s\n# a\n[store]\nmax_size = 1.5G\n"
        "[api]\nlisten = 127.0.0.1:1\ndomain = a.test\n[jail]\nenabled = false\n"
        "[credential a]\nissue = sh -c 'b'\n[network]\nproxy = http://a:b@c.test:3128\n"
    )
    broker = (
        "[broker a]\nupstream = https://a.test/b\nsource = env:A\nheader = X-Key: {}\n"
        "methods = GET, post\npaths = /v1/*\n"
    )
    nodes = "[cluster]\netcd = http://a.test:1, https://[::1]\ns3 = http://b.test/c/d\nlease = 9s\n"
    env = "A=b\nexport C = 'd'\n# e\nUNSET\n"
    return {
        "config_ini": [ini.encode(), nodes.encode(), broker.encode(), broker.encode("utf-16")],
        "env_file": [env.encode(), env.encode("utf-16")],
        "docker_config": [
            lines({"auths": {"https://images.test/v1/": {"auth": "YTpi"}}}),
            lines({"auths": {"images.test": {"identitytoken": "a"}}, "credsStore": "none"}),
        ],
        "cli_arguments": [
            b"exec\nwork\n-de\nA=b\n--user=root\n--json\n--\ntrue",
            b"snapshot\ncreate\na\nb\n--disk-only",
        ],
        "text_values": [b"1.5GiB", b"1h30m", b"42", b"YW-_Yg==", "\x1b[0m\u009b\u00e9".encode()],
    }


def store():
    def manifest(image, layer, **more):
        names = {"from": "base", "image": "base", "image_digest": image}
        names |= {"kernel": "6", "kernel_digest": HEX}
        machine = {"vmm": "qemu", "accel": "tcg", "hardware": 2, "cpus": 1}
        sizes = {"memory_bytes": 128 << 20, "disk_bytes": 16 << 20}
        profile = names | machine | sizes | {"env": {"A": "b"}, "labels": {}}
        root = {"format": 1, "purpose": "snapshot:a", "layers": [layer], "profile": profile}
        return lines(root | more)

    archived = manifest("@image", "@layer", build={"key": "a"}, created_ms=1, source="a", epoch=1)
    frame = bytes.fromhex("28b52ffd2040030200") + b"a"  # 64 times the letter
    table = bytes(32) + u32(0, 4, 4) + bytes(32) + u32(4, len(frame), 64)
    return {
        "store_pack": [b"text" + frame + table + u32(2) + b"rametpk2"],
        "store_manifest": [manifest(HEX, HEX, memory=HEX, devices=HEX)],
        "store_memory_index": [u32(0, 1) + bytes(32) + u32(5, 0xFFFF) + bytes(range(32))],
        "store_archive": [archived, archived + b"\0" + tar((f"objects/{HEX}", b"text"))],
    }


def vmm():
    header = b"QFI\xfb" + u32(3, 0, 0, 0, 16) + u64(1 << 20) + u32(0, 1) + u64(1 << 16)
    clusters = (header, u64(2 << 16), u64(3 << 16, 1, 0), b"data")
    monitor = lines({"QMP": {}}, {"return": {}, "id": 1}, {"event": "STOP"})
    fault = lines({"fault_message": "no"})
    return {
        "vmm_qcow2": [b"".join(cluster.ljust(128, b"\0") for cluster in clusters)],
        "vmm_nbd": [
            b"".join(
                u32(0x25609513, command) + u64(7, 65534) + u32(4) + b"data" * (command == 1)
                for command in (1, 0, 3, 4, 6, 2)
            )
        ],
        "vmm_qmp": [
            monitor + lines({"return": {}, "id": 2}),
            monitor + lines({"error": {"desc": "no"}, "id": 2}),
        ],
        "vmm_firecracker": [
            b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\n{}",
            b"HTTP/1.1 400 Bad\r\n\r\n" + fault,
        ],
        "vmm_console": [b"[ 0.1] text\r\n\x1b]0;title\a\xc2\x9b\xff\nreboot: Power down\n"],
    }


for group in (agent, cluster, guest, images, net, requests, settings, store, vmm):
    for target, seeds in group().items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            (folder / f"seed-{number}").write_bytes(seed)
