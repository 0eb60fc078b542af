"""Images that share layers, in the store and in the host's page cache."""

import hashlib
import os
import subprocess

import pytest
from containers import Layout, busybox, entry
from harness import changed, eventually, flip
from memories import guest_memory

MIB = 1 << 20
DATA = bytes(byte | 0x80 for byte in os.urandom(MIB)) * 24
SHARED = [*busybox(), entry("data", DATA), entry("answer", b"the-deleted-answer")]


def own(number):
    return [entry("own", b"the-kept-file-%d" % number), entry(".wh.answer")]


def sh(home, sandbox, script):
    return home("exec", sandbox, "--", "sh", "-ec", script)


def image_files(home):
    return set((home.home / "images").iterdir())


@pytest.fixture(scope="module")
def layout(area):
    layout = Layout(area / "sharing")
    for number in (1, 2):
        layout.add(f"v{number}", SHARED, own(number))
    return layout


@pytest.fixture(scope="module")
def layer(module_home, layout):
    """The shared layer's file, once the image `one` is there."""
    before = image_files(module_home)
    module_home("image", "import", f"{layout.path}:v1", "--name", "one")
    return max(image_files(module_home) - before, key=lambda path: path.stat().st_size)


def test_a_second_image_neither_reads_nor_stores_the_shared_layer(module_home, layout, layer):
    home, before = module_home, image_files(module_home)
    with changed(layout.blob(layout.manifest("v2")["layers"][0]["digest"]), flip):
        home("image", "import", f"{layout.path}:v2", "--name", "two")
    assert sum(path.stat().st_size for path in image_files(home) - before) < MIB
    assert home("run", "--from", "two", "--", "cat", "/own") == "the-kept-file-2"

    home("image", "rm", "two")
    eventually(lambda: home("gc") and image_files(home) == before, "only its own files go")
    assert layer.exists()


@pytest.mark.core
def test_a_guest_reads_an_image_without_a_copy_and_without_its_deleted_files(module_home, layer):
    home = module_home
    sandbox = home("create", "--from", "one")
    sh(home, sandbox, "cat /own")
    before = guest_memory(home, sandbox).own
    assert sh(home, sandbox, "md5sum </data").startswith(hashlib.md5(DATA).hexdigest())
    assert guest_memory(home, sandbox).own - before < len(DATA) / 4

    [child] = home.fork(sandbox)
    found = "cat /dev/pmem0 /dev/vda | busybox strings -n 12 | grep -oE 'the-(kept|deleted)-[a-z]+'"
    assert sh(home, child, found) == "the-kept-file"
    assert b"the-deleted-answer" in layer.read_bytes()
    assert "powered off" in home.fails("exec", child, "--", "busybox", "poweroff", "-f", status=125)
    home("rm", sandbox, child)


def test_a_flipped_bit_in_a_shared_layer_is_caught_and_an_import_mends_it(
    module_home, layout, layer
):
    home = module_home
    with changed(layer, flip):
        message = home.fails("run", "--from", "one", "--", "true", status=125)
        assert f"{layer.name} does not match its digest" in message
    layer.chmod(0o600)
    flip(layer)
    home("image", "import", f"{layout.path}:v1", "--name", "one")
    assert home("run", "--from", "one", "--", "cat", "/own") == "the-kept-file-1"


def test_a_snapshot_takes_its_layers_to_another_home(module_home, new_home, layer, folder):
    home, other = module_home, new_home()
    sandbox = home("create", "--from", "one")
    expected = sh(home, sandbox, "md5sum /data")
    home("snapshot", "create", sandbox, "moved")
    home("snapshot", "export", "moved", folder / "moved.tar")
    home("rm", sandbox)
    home("snapshot", "rm", "moved")

    other("snapshot", "import", folder / "moved.tar")
    other("gc")
    assert other("run", "--from", "moved", "--", "md5sum", "/data") == expected


def test_a_vmm_without_a_mapper_gets_a_copy(faulty, layout):
    faulty("image", "import", f"{layout.path}:v1", "--name", "copied")
    sandbox = faulty("create", "--from", "copied")
    [child] = faulty.fork(sandbox)
    assert sh(faulty, child, "cat /own") == "the-kept-file-1"
    faulty("rm", sandbox, child)
    faulty("image", "rm", "copied")


def test_a_file_that_is_one_hole_keeps_its_size(module_home, folder):
    (folder / "files").mkdir()
    with open(folder / "files/hole", "wb") as file:
        file.truncate(MIB)
    archive = subprocess.check_output(["tar", "-Sc", "-C", folder / "files", "hole"])
    token = module_home.http("PUT", "/ramet/v1/volumes/sparse", archive)[1]["token"]
    access = {"authorization": f"Bearer {token}"}
    read = module_home.http("GET", "/volumecontent/sparse/file?path=hole", None, access)
    assert len(archive) < MIB and read[1] == bytes(MIB)
    module_home("volume", "rm", "sparse")


def test_tiny_files_count_against_the_free_space_as_whole_blocks(new_home, folder):
    home = new_home().configure("[store]\nmin_free = 1000T\n")
    image = Layout(folder / "tiny").add("v", [entry(f"{n}", b"x") for n in range(5000)])
    assert "min_free" in home.fails("image", "import", image, "--name", "tiny")
