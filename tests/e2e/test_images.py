"""Images from this host: their formats, their flattening, and what is refused."""

import gzip
import json
import os
import re
import subprocess
import tarfile
from pathlib import Path

import pytest
from containers import (
    Layout,
    busybox,
    directory,
    entry,
    exported_layer,
    hardlink,
    program,
    skopeo,
    symlink,
    tar,
    tool,
    tree_by_umoci,
    tree_of_image,
)
from harness import flip, give_to_user, serving

LONG = "deep/" + "/".join(["n" * 200] * 6)
# cap_net_raw, permitted and effective.
CAPABILITY = bytes.fromhex("0100000200200000") + bytes(12)

LOWER = [
    directory("opaque"),
    entry("opaque/old"),
    directory("opaque/inner"),
    entry("opaque/inner/old"),
    directory("gone"),
    entry("gone/child"),
    entry("removed"),
    directory("becomes-file"),
    entry("becomes-file/child"),
    entry("becomes-folder"),
    directory("kept", 0o700),
    entry("kept/child", b"stays"),
    entry("shared", b"one inode", uid=1500, gid=1600),
    hardlink("shared-too", "shared"),
    entry("first-name", b"outlives its name"),
    hardlink("second-name", "first-name"),
    entry("rewritten", b"old"),
    hardlink("not-rewritten", "rewritten"),
    directory("usr"),
    directory("usr/lib"),
    symlink("lib", "usr/lib"),
    symlink("up", "/../../usr"),
    entry("setuid", b"s", mode=0o6755, uid=3_000_000, gid=70_000),
    directory("sticky", 0o1777),
    entry("noted", b"x", xattrs={"user.note": b"\0\xff binary", "user.other": b"two"}),
    entry(b"caf\xe9 \xff", b"not UTF-8"),
    entry("\u65e5\u672c/new\nline", b"UTF-8"),
    entry(LONG, b"long"),
    symlink("long-link", LONG[:1023]),  # the longest that umoci can unpack on XFS
    entry("fifo", kind=tarfile.FIFOTYPE),
]
UPPER = [
    directory("opaque"),
    entry("opaque/before", b"same layer"),
    entry("opaque/.wh..wh..opq"),
    entry("opaque/after"),
    entry(".wh.gone"),
    entry(".wh.removed"),
    entry(".wh.never-there"),
    entry(".wh.first-name"),
    entry("becomes-file", b"file"),
    directory("becomes-folder"),
    entry("becomes-folder/child"),
    directory("kept", 0o750, uid=7, gid=8),
    hardlink("shared-later", "shared"),
    entry("rewritten", b"new"),
    entry("lib/through-link", b"lands in usr"),
    entry("up/contained", b"inside"),
    entry("./dotted//name", b"cleaned"),
    entry(b"caf\xe9 2", b"GNU format"),
]
TOP = [directory("gone"), entry("gone/again")]


@pytest.fixture
def home(module_home):
    yield module_home
    for sandbox in module_home("ls", "-q").split():
        module_home("rm", sandbox)
    for image in module_home.json("image", "ls"):
        if image["name"] != "base":
            module_home("image", "rm", image["name"])


@pytest.fixture
def layout(folder):
    return Layout(folder / "layout")


def test_the_tree_is_what_umoci_unpacks(home, layout, folder):
    image = layout.add("all", LOWER, tar(UPPER, format=tarfile.GNU_FORMAT), TOP)
    ours = tree_of_image(home, home("image", "import", image))
    assert ours == tree_by_umoci(image, folder / "bundle")

    assert sorted(name for name in ours if name.startswith(("opaque/", "gone/"))) == [
        "gone/again",
        "opaque/after",
        "opaque/before",
    ]
    assert ours["shared"]["names"] == ["shared", "shared-later", "shared-too"]
    assert ours["setuid"]["mode"] == "-rwsr-sr-x"
    assert ours["noted"]["xattrs"]["user.note"] == b"\0\xff binary"
    assert {os.fsdecode(b"caf\xe9 \xff"), LONG, "usr/lib/through-link", "usr/contained"} < set(ours)


def test_a_guest_sees_the_tree_that_umoci_unpacks(home, layout, folder):
    """It has more layers than one request of the mapper takes, and more runs than a head maps."""
    many = [entry(f"many/{n:05}-{'x' * (n % 200)}", b"%d" % n) for n in range(4400)]
    halved = [entry(info.name.replace("/", "/.wh.")) for info, _ in many[::2]]
    small = [[entry(f"own/{n}", os.urandom(n * 1000))] for n in range(12)]
    odd = [entry("!"), entry("big-note", xattrs={"user.big": b"n" * 3000, "user.more": b"m" * 900})]
    layers = LOWER, tar(UPPER, format=tarfile.GNU_FORMAT), TOP, many + odd, halved, *small
    expected = tree_by_umoci(layout.add("own", *layers), folder / "bundle")
    name = home("image", "import", layout.add("all", exported_layer(home, "base"), *layers))

    tops = sorted({path.split("/")[0] for path in expected} - {"lib", "usr"})
    wanted = json.dumps([path for path in expected if path.split("/")[0] in tops]).encode()
    script = (Path(__file__).parent / "guest/describe_tree.py").read_text()
    seen = json.loads(
        home("run", "--from", name, "-i", "--", "python3", "-c", script, input=wanted)
    )
    assert len(seen) > 2200
    for path, facts in seen.items():
        facts["content"] = facts["content"] and tuple(facts["content"])
        facts["owner"] = tuple(facts["owner"]) if os.geteuid() == 0 else (0, 0)
        facts["xattrs"] = {key: bytes.fromhex(value) for key, value in facts["xattrs"].items()}
        listed = {other.rpartition("/")[2] for other in facts.pop("children")}
        assert (
            listed
            == {other.rpartition("/")[2] for other in expected if other.rpartition("/")[0] == path}
            if facts["mode"][0] == "d"
            else not listed
        )
        assert facts == expected[path], path


def test_an_exported_image_comes_back_the_same(home, layout, folder):
    first = home.json("image", "import", layout.add("all", LOWER, TOP), "--name", "My+own")
    archive = folder / "image.tar"
    assert "choose a tag" in home.fails("image", "export", "My+own", archive)
    assert "'absent'" in home.fails("image", "export", "absent", archive)
    assert not archive.exists()

    home("image", "export", "My+own", archive, "--tag", "example.invalid:5000/app")
    with tarfile.open(archive) as file:
        [manifest] = json.load(file.extractfile("manifest.json"))
    assert manifest["RepoTags"] == ["example.invalid:5000/app:latest"]
    second = home.json("image", "import", archive, "--name", "again")
    trees = [tree_of_image(home, one["name"]) for one in (first, second)]
    assert trees[0] == trees[1]


def test_every_format_gives_the_same_image(home, new_home, layout, folder):
    image = layout.add("v1", LOWER, UPPER, config=["--config.env", "A=b"])
    expected = home.json("image", "import", image)
    assert (expected["name"], expected["env"]) == ("layout:v1", {"A": "b"})

    skopeo(f"oci:{image}", f"docker-archive:{folder}/saved.tar:example.test/team/app:v2")
    skopeo(f"oci:{image}", f"oci-archive:{folder}/packed.tar")
    skopeo(f"oci:{image}", f"oci:{folder}/zstd:v1", "--dest-compress-format", "zstd")
    saved = (folder / "saved.tar").read_bytes()
    (folder / "saved.tar.gz").write_bytes(gzip.compress(saved))
    tool("zstd", folder / "packed.tar")
    give_to_user(folder)

    # A home for each, or the image that is there would be taken for it.
    names = {
        "saved.tar": "app:v2",
        "saved.tar.gz": "app:v2",
        "packed.tar": "packed",
        "packed.tar.zst": "packed",
        "oci:zstd": "zstd",
    }
    for source, name in names.items():
        found = new_home(empty=True).json("image", "import", source, cwd=folder)
        assert (found["name"], found["digest"], found["env"]) == (
            name,
            expected["digest"],
            {"A": "b"},
        )
    assert home.json("image", "import", "-", input=saved)["digest"] == expected["digest"]


def test_a_root_tar_in_each_compression_and_over_tcp(new_home, folder):
    home = new_home(empty=True)
    (folder / "plain.tar").write_bytes(tar(LOWER))
    (folder / "small.tgz").write_bytes(tar(LOWER, "w:gz"))
    tool("zstd", folder / "plain.tar", "-o", folder / "smaller.tar.zst")
    give_to_user(folder)
    with serving(home, "127.0.0.1:0") as url:
        for file in ("plain.tar", "small.tgz", "smaller.tar.zst"):
            home("image", "import", folder / file)
        remote = {"RAMET_URL": url, "RAMET_API_KEY": (home.home / "api-key").read_text().strip()}
        assert home("image", "import", folder / "plain.tar", "--name", "sent", env=remote) == "sent"
        images = home.json("image", "ls")

        ask = [
            "curl",
            "-s",
            "-H",
            f"x-api-key: {remote['RAMET_API_KEY']}",
            f"{url}/ramet/v1/images",
            "-d",
        ]
        assert b"over its Unix socket" in tool(*ask, json.dumps({"path": f"{folder}/plain.tar"}))
    assert [image["name"] for image in images] == ["plain", "sent", "small", "smaller"]
    assert len({image["digest"] for image in images}) == 1


def test_names_clash_unless_it_is_an_update(home, layout):
    one, two = layout.add("one", [entry("a")]), layout.add("two", [entry("b")])
    assert "it has one, two" in home.fails("image", "import", layout.path)
    first = home.json("image", "import", one, "--name", "app")
    assert "pass --name or --replace" in home.fails("image", "import", two, "--name", "app")
    assert "ramet's own image" in home.fails("image", "import", two, "--name", "base", "--replace")
    assert "the image's name" in home.fails("image", "import", two, "--name", "../x")

    layout.add("one", [entry("changed")])
    updated = home.json("image", "import", one, "--name", "app")
    replaced = home.json("image", "import", two, "--name", "app", "--replace")
    assert len({first["digest"], updated["digest"], replaced["digest"]}) == 3
    assert len(list((home.home / "images").iterdir())) == 4  # with its layer, base and the modules


def test_what_looks_like_a_file_is_not_asked_of_a_registry(new_home, folder):
    home = new_home(empty=True)
    home("ls")
    home("shutdown")
    home.configure("[images]\nmirror = 127.0.0.1:1\n")
    for word in ("missing.tar", "./missing", "missing.tar.gz:tag", "oci:missing"):
        assert "No such file" in home.fails("image", "import", word, cwd=folder)
    (folder / "team/app").mkdir(parents=True)
    for word in (folder, "team/app", "team/app:1"):
        assert "no OCI layout" in home.fails("image", "import", word, cwd=folder)


def test_an_attestation_that_docker_saved_beside_an_image_is_skipped(home, layout):
    layout.add("app", [entry("wanted")])
    layout.add("proof", [entry("other")])
    app, proof = layout.descriptor("app"), layout.descriptor("proof")
    proof["annotations"] = {"io.containerd.manifest.subject": app["digest"]}
    (layout.path / "index.json").write_text(json.dumps({"manifests": [proof, app]}))
    assert home.json("image", "import", layout.path)["source_digest"] == app["digest"]


@pytest.fixture(scope="module")
def strict(area, cache, template):
    home = type(template)(area / "ramet", area / "strict-images", cache).copy_from(template)
    yield home.configure("[limits]\nmax_image_size = 1M\nmax_image_entries = 100\n")
    home.stop()


@pytest.mark.parametrize(
    ("layer", "cause"),
    [
        ([entry("a/../../escaped")], "climbs out"),
        ([hardlink("a", "../../etc/passwd")], "climbs out"),
        ([hardlink("a", "missing")], "not in the image"),
        ([symlink("a", "b"), symlink("b", "a"), entry("a/file")], "loop of links"),
        ([entry("file"), entry("file/below")], "not a folder"),
        ([entry("n" * 256)], "may be 255 bytes"),
        ([entry("zeros", bytes(2 << 20))], "max_image_size"),
        ([entry(f"file{i}") for i in range(101)], "max_image_entries"),
        ([entry("/".join("d" * 101))], "max_image_entries"),
        (tar([entry("cut", os.urandom(100_000))])[:50_000], "truncated"),
        (b"This is no archive.\n" * 100, "not a tar archive"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_layer_is_refused_and_leaves_nothing(strict, layout, layer, cause):
    before = strict.stored()
    message = strict.fails("image", "import", layout.add("bad", [entry("fine")], layer))
    assert cause in message and "layer 2 of 2" in message
    assert strict.stored() == before


@pytest.mark.parametrize(
    ("large", "cause"),
    [
        ([entry(f"file{i}") for i in range(99)], "max_image_entries"),
        ([entry("zeros", bytes(1000 << 10))], "max_image_size"),
    ],
    ids=["entries", "bytes"],
)
def test_a_limit_names_the_largest_layer_and_not_the_last_one_read(strict, layout, large, cause):
    known = strict("image", "import", layout.add("known", large))
    small = [entry(name, bytes(20 << 10)) for name in "abc"]
    message = strict.fails("image", "import", layout.add("more", large, small))
    strict("image", "rm", known)
    assert re.search(f"layer 1 of 2.*{cause}", message)


def test_a_changed_blob_or_another_architecture_is_refused(strict, layout, folder):
    image = layout.add("good", [entry("file", os.urandom(1000))])
    skopeo(f"oci:{image}", f"docker-archive:{folder}/saved.tar")
    arm = layout.add("arm", [entry("file")], config=["--architecture", "arm64"])
    strict("image", "rm", strict("image", "import", image))
    before = strict.stored()
    assert "is for linux/arm64" in strict.fails("image", "import", arm)

    manifest = layout.manifest("good")
    for part in (manifest["layers"][0], manifest["config"], layout.descriptor("good")):
        flip(layout.blob(part["digest"]))
        give_to_user(folder)
        assert f"should be {part['digest']}" in strict.fails("image", "import", image)

    with tarfile.open(folder / "saved.tar") as saved:
        layer = max(saved, key=lambda member: member.size)
    flip(folder / "saved.tar", layer.offset_data + 600)
    assert "its digest is" in strict.fails("image", "import", folder / "saved.tar")
    assert strict.stored() == before


@pytest.mark.long
def test_an_image_runs_with_its_defaults_and_forks(home, layout):
    extras = [
        program("setuid/busybox", "/bin/busybox", 0o4755, uid=7),
        program("capable/busybox", "/bin/busybox", xattrs={"security.capability": CAPABILITY}),
        hardlink("same", "etc/passwd"),
        entry("null", kind=tarfile.CHRTYPE, mode=0o666, devmajor=1, devminor=3),
    ]
    config = [
        "--config.env",
        "PATH=/bin",
        "--config.env",
        "GREETING=a=b c",
        "--config.user",
        "app",
        "--config.workingdir",
        "/made/for/it",
    ]
    name = home("image", "import", layout.add("shell", busybox(), extras, config=config))
    sandbox = home("create", "--from", name, "--memory", "256M")

    script = """echo "$(id) $PWD $GREETING $PATH"; stat -c '%a %u' /setuid/busybox; stat -c %h /same
        /capable/busybox grep CapEff /proc/self/status; echo >/null"""
    assert home("exec", sandbox, "--", "sh", "-ec", script).splitlines() == [
        "uid=1500(app) gid=1600(staff) groups=1600(staff) /made/for/it a=b c /bin",
        "4755 7",
        "2",
        "CapEff:\t0000000000002000",
    ]
    reads = ("cat", "/etc/machine-id", "/proc/sys/kernel/random/boot_id")
    assert len({home("exec", one, "--", *reads) for one in (sandbox, *home.fork(sandbox, 2))}) == 3
    assert "in use" in home.fails("image", "rm", name)


DRAW = """
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv)
{
    printf("ready %d\\n", rand() >= 0);
    fflush(stdout);
    return argc > 1 ? pause() : 0;
}
"""


@pytest.mark.long
def test_musl_and_glibc_programs_run_without_a_shell(home, layout, folder):
    for compiler in ("musl-gcc", "gcc"):
        subprocess.run(
            [compiler, "-xc", "-", "-o", folder / compiler], input=DRAW.encode(), check=True
        )
    libraries = (
        "/lib/ld-musl-x86_64.so.1",
        "/lib64/ld-linux-x86-64.so.2",
        "/lib/x86_64-linux-gnu/libc.so.6",
    )
    files = [program(path, path) for path in libraries]
    files += [program(f"bin/{name}", folder / name) for name in ("musl-gcc", "gcc")]
    name = home(
        "image", "import", layout.add("bare", files, config=["--config.user", "65532:65532"])
    )

    sandbox = home("create", "--from", name, "--memory", "256M")
    assert "command not found" in home.fails("exec", sandbox, "--", "sh", status=127)
    for compiler in ("musl-gcc", "gcc"):
        home.background(sandbox, compiler, "stay", user="65532")
    [child] = home.json("fork", sandbox)
    assert home("exec", child["id"], "--", "musl-gcc") == "ready 1"
    shared = json.dumps(child["reseal"]["shared"])
    assert '"musl-gcc"' in shared and '"gcc"' in shared

    (folder / "note").write_text("no tar in there")
    home("cp", folder / "note", f"{sandbox}:/tmp/note")
    home("cp", f"{sandbox}:/tmp/note", folder / "back")
    assert (folder / "back").read_text() == "no tar in there"
