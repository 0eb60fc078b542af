"""Volumes in E2B's Python SDK."""

import os

import e2b
import pytest
from e2b import Sandbox, Volume


@pytest.fixture
def volume(served):
    volume = Volume.create("shared")
    yield volume
    if sandboxes := served("ls", "-q").split():
        served("rm", "--discard", *sandboxes)
    Volume.destroy(volume.volume_id)


def test_files_without_a_sandbox(volume):
    data = os.urandom(3_000_000)
    assert [one.name for one in Volume.list()] == ["shared"]
    with pytest.raises(e2b.VolumeException, match="shared"):
        Volume.create("shared")

    volume.make_dir("/a/b", force=True)
    written = volume.write_file('/a/b/é "x"', data, mode=0o600, uid=5)
    assert (written.size, written.mode, written.uid) == (len(data), 0o600, 5)
    with pytest.raises(e2b.VolumeException, match="exists"):
        volume.write_file('/a/b/é "x"', "other")
    volume.write_file("/empty", "")
    assert volume.update_metadata("/empty", mode=0o755).mode == 0o755

    again = Volume.connect(volume.volume_id)
    assert again.read_file('/a/b/é "x"', format="bytes") == data
    assert [one.path for one in again.list("/", depth=2)] == ["/a", "/a/b", "/empty"]
    again.remove("/a")
    assert (again.exists("/a/b"), again.exists("/empty")) == (False, True)
    with pytest.raises(e2b.NotFoundException):
        again.read_file("/a/b/absent")


def test_a_token_opens_only_its_own_volume(volume):
    volume.write_file("/note", "private")
    other = Volume.create("other")
    with pytest.raises(Exception, match="token"):
        volume.read_file("/note", token=other.token)
    assert volume.read_file("/note", token=volume.token) == "private"
    assert (Volume.destroy("other"), Volume.destroy("other")) == (True, False)


def test_a_sandbox_and_the_sdk_see_each_other_s_files(volume):
    volume.write_file("/given", "from outside")
    box = Sandbox.create(volume_mounts={"/data": volume}, allow_internet_access=False)
    assert box.commands.run("cat /data/given; echo made >/data/made").stdout == "from outside"
    assert volume.read_file("/made") == "made\n"
    with pytest.raises(e2b.VolumeException, match=box.sandbox_id):
        volume.write_file("/second", "writer")
    with pytest.raises(e2b.VolumeException, match="in use"):
        Volume.destroy(volume.volume_id)

    box.files.write("/data/last", "at the end")
    box.kill()
    assert volume.read_file("/last") == "at the end"
