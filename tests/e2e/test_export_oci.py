"""A snapshot's disk as a container image."""

import hashlib
import json
import os
import tarfile

import pytest
from containers import (
    Layout,
    busybox,
    directory,
    entry,
    hardlink,
    skopeo,
    tool,
    tree_by_umoci,
    tree_of_image,
)
from harness import eventually, flip

pytestmark = pytest.mark.long

LOWER = [
    *(directory(f"t/{name}") for name in ("", "gone", "moved", "moved/in", "remade", "to-file")),
    *(entry(f"t/{name}", name.encode()) for name in ("removed", "edited", "to-folder", "chmod")),
    *(entry(f"t/{name}/old", b"old") for name in ("gone", "moved/in", "remade", "to-file")),
    entry("t/moved/dropped"),
    entry("t/moved/noted", xattrs={"user.note": b"\0\xff"}),
    entry("t/untouched", b"in the first layer"),
    entry("t/pair", b"one inode"),
    hardlink("t/pair-too", "t/pair"),
    # The other engines' folders are new, and so is the folder above Podman's.
    *(directory(name) for name in ("var", "var/lib", "var/lib/docker", "home", "home/pod")),
    entry("var/lib/docker/old"),
    entry("usr/bin/podman"),
    entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\npod:x:1000:1000::/home/pod:/bin/sh\n"),
    entry("etc/ramet/hooks/after-fork.d/hook", b"#!/bin/sh\necho ran >>/t/hook", mode=0o755),
]
CHANGES = r"""set -e; cd /t
    rm -r removed gone remade to-file to-folder moved/dropped /var/lib/docker/old
    mkdir remade to-folder new; echo new | tee remade/new to-folder/new to-file >>edited
    mv moved new/renamed; chmod 4711 chmod; echo split >>pair
    echo linked >new/one; ln new/one two; ln -s /nowhere link; mkfifo fifo
    echo bytes >"$(printf 'caf\351 \377\nline')"
    long=$(printf %0200d 0); mkdir -p $long/$long; head -c 3000000 /dev/urandom >$long/$long/big
    echo engine >/var/lib/docker/new; echo headers >/lib/modules/$(uname -r)/build
    echo rootless >/home/pod/.local/share/containers/new; rm -f hook
    echo memory | tee /run/memory >/dev/shm/memory
"""
LISTING = r"""find t home var/lib | sort | while IFS= read -r name; do
    [ -e "$name" ] || [ -L "$name" ] || continue
    echo "$name $(stat -c %A "$name") $(readlink "$name")"
    [ ! -f "$name" ] || { stat -c %Y "$name"; md5sum <"$name"; }
done"""


@pytest.fixture(scope="module")
def saved(module_home):
    """The listing of a sandbox whose changes are in the snapshot "work"."""
    config = ["--config.cmd", "serve", "--config.label", "a=b", "--config.env", "FROM=image"]
    image = Layout(module_home.home / "layout").add("v1", busybox() + LOWER, config=config)
    module_home("image", "import", image, "--name", "lower")
    sandbox = module_home("create", "--from", "lower", "-m", "256M", "-e", "OWN=1")
    module_home("exec", sandbox, "--", "sh", "-c", CHANGES)
    module_home("snapshot", "create", sandbox, "work")
    listing = module_home.run("exec", sandbox, "--", "sh", "-c", f"cd /; {LISTING}")
    yield sandbox, listing.stdout
    module_home("rm", sandbox)


def export(ramet, folder, *options):
    ramet("snapshot", "export", "work", folder / "image.tar", "--oci", *options)
    return folder / "image.tar"


def test_other_tools_see_the_tree_that_the_guest_saw(module_home, saved, folder):
    archive = export(module_home, folder)
    skopeo(f"oci-archive:{archive}", f"oci:{folder}/copied:v1")
    skopeo(f"docker-archive:{archive}", f"oci:{folder}/copied:v2")
    (folder / "layout").mkdir()
    tool("tar", "-xf", archive, "-C", folder / "layout")
    tree = tree_by_umoci(f"{folder}/layout:latest", folder / "bundle")
    assert tree == tree_by_umoci(f"{folder}/copied:v1", folder / "second")

    root = folder / "bundle/rootfs"
    assert tool("env", "-C", root, "LC_ALL=C", "sh", "-c", LISTING) == saved[1]
    assert b"t/new/renamed/in/old" in saved[1]
    assert b"var/lib/docker/new" in saved[1] and b"share/containers/new" in saved[1]
    assert tree["t/two"]["names"] == ["t/new/one", "t/two"]
    assert tree["t/new/renamed/noted"]["xattrs"] == {"user.note": b"\0\xff"}
    assert (root / os.fsdecode(b"t/caf\xe9 \xff\nline")).read_text() == "bytes\n"
    assert [path.name for path in root.glob("lib/modules/*/*")] == ["build"]
    assert not {"t/hook", "run/memory", "dev/shm/memory"} & set(tree)

    config = json.loads(tool("skopeo", "inspect", "--config", f"oci-archive:{archive}"))["config"]
    assert {"FROM=image", "OWN=1"} <= set(config["Env"])
    assert (config["Cmd"], config["Labels"]) == (["serve"], {"a": "b"})

    again = module_home.json("image", "import", archive, "--name", "again")
    assert tree_of_image(module_home, again["name"]) == tree

    # The control: a sandbox from the snapshot does run the hook.
    assert module_home("run", "--from", "work", "--", "cat", "/t/hook") == "ran"


def test_the_second_layer_has_only_the_changes_and_is_the_same_each_time(
    module_home, saved, folder
):
    def layers(archive):
        with tarfile.open(archive) as outer:
            [image] = json.load(outer.extractfile("manifest.json"))
            with tarfile.open(fileobj=outer.extractfile(image["Layers"][-1])) as top:
                return image["RepoTags"], image["Layers"], top.getnames()

    first = hashlib.sha256(export(module_home, folder, "-t", "team/app:2").read_bytes()).digest()
    archive = export(module_home, folder, "-t", "team/app:2")
    assert hashlib.sha256(archive.read_bytes()).digest() == first

    tags, (base, _), changed = layers(archive)
    assert tags == ["team/app:2"]
    assert {"t/.wh.gone", "t/.wh.moved", "t/remade/.wh..wh..opq", "t/edited"} <= set(changed)
    assert not {"t/untouched", "t/pair-too", "bin/busybox"} & set(changed)
    module_home("image", "export", "lower", archive)
    assert layers(archive)[1] == [base]


def test_a_refused_export_names_the_cause_and_leaves_nothing(module_home, saved, folder):
    def refusal(name, *options):
        return module_home.fails("snapshot", "export", name, folder / "image.tar", *options)

    assert "'absent'" in refusal("absent", "--oci")
    assert "'lower'" in refusal("lower", "--oci")
    assert "choose a tag" in refusal("work", "--oci", "--tag", "Upper/Case")
    assert "needs --oci" in module_home.fails("snapshot", "export", "work", "-t", "a", status=2)

    module_home("exec", saved[0], "--", "touch", "/t/.wh.edited")
    module_home("snapshot", "create", saved[0], "odd", "--disk-only")
    assert "/t/.wh.edited" in refusal("odd", "--oci")

    manifest = json.loads(module_home.manifest("odd").read_text())
    flip(module_home.home / "layers" / manifest["layers"][-1])
    assert "does not match its digest" in refusal("odd", "--oci")
    module_home("snapshot", "rm", "odd")
    assert not list(folder.glob("image.tar*"))


def test_a_huge_sparse_file_is_stopped_by_the_limit_or_the_client(new_home, folder):
    home = new_home()
    home("run", "--commit", "sparse", "--", "truncate", "-s", "1T", "sparse")
    home.empty_pool()
    home.await_idle()
    before = set(home.processes())
    with home.start("snapshot", "export", "sparse", folder / "left", "--oci") as client:
        eventually(lambda: set(home.processes()) - before - {client.pid}, "the VM")
        client.kill()
    home.await_idle()
    assert set(home.processes()) <= before

    home("shutdown")
    home.configure("[limits]\nmax_image_size = 20M\n")
    assert "max_image_size" in home.fails("snapshot", "export", "sparse", folder / "out", "--oci")
    home("shutdown")
    home.configure("[limits]\nmax_image_entries = 1000\n")
    home("run", "--commit", "many", "--", "sh", "-c", "touch $(seq 1001)")
    assert "max_image_entries" in home.fails("snapshot", "export", "many", folder / "out", "--oci")
