"""VMMs that are started ahead of need."""

import os
import shutil

import pytest
from harness import eventually, give_to_user, kill_daemon

SETTINGS = "[pool]\nready = 0\n"
PROBE = "hostname; cat /etc/machine-id /proc/sys/kernel/random/{uuid,boot_id}"
READ_DISK = "echo 3 >/proc/sys/vm/drop_caches; cat first second"


def await_spares(ramet, count):
    """Returns their process ids."""
    eventually(lambda: ramet.spares()["ready"] == count, f"{count} spare VMMs")
    files = (ramet.home / "sandboxes").glob("spare*/vmm.pid")
    return {int(file.read_text().split()[0]) for file in files}


@pytest.mark.core
def test_children_start_in_spares_and_are_as_whole_and_distinct_as_others(new_home):
    ramet = new_home().configure(f"{SETTINGS}spare_vmms = 2\n")
    parent = ramet("create")
    ramet.sh(parent, "echo 1 >first; sync; echo memory >/dev/shm/file")
    earlier = ramet.fork(parent, 3)
    spares = await_spares(ramet, 2)
    assert ramet.spares()["target"] == 2

    ramet.sh(parent, "echo 2 >second; sync")
    children = ramet.fork(parent, 3)
    described = [ramet.inspect(one) for one in children]
    assert {one["vmm_pid"] for one in described} > spares
    assert {tuple(one["jail"]) for one in described} == {tuple(ramet.inspect(parent)["jail"])}
    values = [value for one in (parent, *children) for value in ramet.sh(one, PROBE).split()]
    assert len(values) == len(set(values)) == 4 * 4
    ramet("rm", *earlier)

    # Such a child can itself be forked, adopted and paused.
    child = next(one["id"] for one in described if one["vmm_pid"] in spares)
    ramet.sh(child, "echo 3 >>second; sync")
    ramet("shutdown")
    [grandchild] = ramet.fork(child)
    ramet("pause", child)
    spares = await_spares(ramet, 1)
    ramet("resume", child)
    assert ramet.inspect(child)["vmm_pid"] in spares
    for one in (child, grandchild):
        assert ramet.root(one, f"{READ_DISK} /dev/shm/file").split() == ["1", "2", "3", "memory"]
    assert ramet.root(parent, READ_DISK).split() == ["1", "2"]
    assert "did not start in a spare" not in (ramet.home / "daemon.log").read_text()


@pytest.mark.long
def test_a_spare_that_does_not_suit_is_not_used_and_none_is_left_behind(new_home):
    ramet = new_home().configure(SETTINGS)
    parent = ramet("create")

    def start_instead_of(spares):
        [child] = ramet.fork(parent)
        assert ramet.inspect(child)["vmm_pid"] not in spares
        assert ramet.sh(child, "hostname") == child
        ramet("rm", child)

    [dead] = await_spares(ramet, 1)
    ramet.kill(dead)
    start_instead_of({dead})

    # The spare has the old file open, which nobody checks any more.
    ramet.spares("DELETE")
    start_instead_of(set())
    spares = await_spares(ramet, 1)
    image = ramet.home / "images" / ramet.json("image", "ls")[0]["digest"]
    os.rename(give_to_user(shutil.copy(image, ramet.home / "copy")), image)
    start_instead_of(spares)
    assert "the image has been replaced" in (ramet.home / "daemon.log").read_text()

    eventually(lambda: ramet.spares()["ready"], "a spare VMM")
    kill_daemon(ramet)
    ramet.configure(f"{SETTINGS}idle = 8s\n")("ls")
    assert (len(ramet.processes()), os.listdir(ramet.home / "sandboxes")) == (2, [parent])
    start_instead_of(set())
    eventually(lambda: ramet.spares()["ready"], "a spare VMM")
    eventually(lambda: ramet.spares()["target"] == 0, "the unused spare to end")
    eventually(lambda: os.listdir(ramet.home / "sandboxes") == [parent], "its folder to go")
    assert len(ramet.processes()) == 2
