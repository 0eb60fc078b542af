"""What is stored is checked before a guest runs it."""

import json
import mmap
import os
import re
import sqlite3
import subprocess
from contextlib import closing

import packs
import pytest
from harness import NO_JAIL, NO_POOL, b3sum, changed, flip, give_to_user


class Stored:
    """A home with the snapshot "s", whose files a test may damage."""

    def __init__(self, ramet):
        self.ramet = ramet.configure(NO_POOL)  # a refusal must leave no VMM at all
        before = set(packs.places(ramet.home))
        source = ramet("create")
        ramet.sh(source, "echo disk >file; echo memory >/dev/shm/file")
        ramet("snapshot", "create", source, "s")
        ramet("rm", source)
        ramet("gc")  # or the daemon collects by itself, while a test goes through the files

        self.manifest = ramet.manifest("s")
        self.document = json.loads(self.manifest.read_text())
        self.places = packs.places(ramet.home)
        self.index, self.devices = self.document["memory"], self.document["devices"]
        self.layer = ramet.home / "layers" / self.document["layers"][-1]
        self.image = ramet.home / "images" / self.document["profile"]["image_digest"]
        self.chunk = min(set(self.places) - before - {self.index, self.devices})

    def works(self):
        return (
            self.ramet("run", "--from", "s", "--", "cat", "file", "/dev/shm/file") == "disk\nmemory"
        )

    def refusal(self):
        """The message, after checking that no sandbox is left and that nothing was deleted."""
        error = self.ramet.json("create", "--from", "s")["error"]
        assert error["code"] == "damaged"
        assert list((self.ramet.home / "sandboxes").iterdir()) == []
        assert self.ramet("ls", "-q") == ""
        assert [snapshot["name"] for snapshot in self.ramet.json("snapshot", "ls")] == ["s"]
        return error["message"]

    def repoint(self, text, name):
        """Gives the snapshot another manifest, as one who can write the home could."""
        (self.manifest.parent / name).write_text(text)
        with closing(sqlite3.connect(self.ramet.home / "catalog.db")) as catalog, catalog:
            catalog.execute("UPDATE snapshots SET manifest = ?", [name])
        give_to_user(self.ramet.home)


@pytest.fixture
def stored(new_home):
    return Stored(new_home())


def truncate(path):
    os.truncate(path, path.stat().st_size - 1)


def test_damage_to_any_part_is_caught_and_named(stored):
    ramet = stored.ramet

    def check(part, name, disk_is_whole):
        message = stored.refusal()
        assert part in message
        assert name in message
        assert ("--from s --boot-disk" in message) == disk_is_whole
        assert part in ramet.fails("snapshot", "verify", "s")

    for digest, part in [
        (stored.chunk, "the memory at"),
        (stored.index, "the memory's index"),
        (stored.devices, "the device state"),
    ]:
        place = stored.places[digest]
        with changed(place.pack, place.damage):
            check(part, f"{digest} in packs/{place.pack.name} does not match", True)

    devices = stored.places[stored.devices]
    for damage, cause in [
        (lambda pack: os.truncate(pack, devices.offset + 1), "is truncated"),
        (os.unlink, "is missing"),
    ]:
        with changed(devices.pack, damage):
            check("the device state", f"packs/{devices.pack.name} {cause}", True)

    for path, part in [
        (stored.manifest, "the manifest"),
        (stored.layer, "disk layer"),
        (stored.image, "the image"),
    ]:
        for damage in (flip, truncate, os.unlink):
            with changed(path, damage):
                check(part, path.name, False)
    assert ramet("snapshot", "verify", "s") == "s is whole"
    assert stored.works()


def traced_start(ramet, log, *arguments):
    """The steps of a start, in order, with the daemon's writes to the memory image slowed down."""
    marks = {"VMM": "qemu-system", "seal": "F_SEAL_WRITE", "devices": '"QEVM'}
    calls = "trace=execve,execveat,fcntl,pwrite64,sendmsg,sendto"
    tracer = ["strace", "-fy", f"-o{log}", f"-e{calls}", "-einject=pwrite64:delay_enter=1000"]
    with subprocess.Popen([*tracer, f"-p{ramet.daemon_pid()}"], stderr=subprocess.PIPE) as strace:
        assert b"attached" in strace.stderr.readline()
        try:
            answer = ramet.json(*arguments)
        finally:
            strace.terminate()
    lines = [
        line
        for line in log.read_text().splitlines()
        if "exec" in line or "QEVM" in line or ("F_ADD_SEALS" in line and "ramet-memory" in line)
    ]
    steps = [step for line in lines for step, mark in marks.items() if mark in line]
    return answer, list(dict.fromkeys(steps))


@pytest.mark.long
@pytest.mark.qemu
@pytest.mark.parametrize("resumes", [False, True])
def test_a_vmm_starts_during_a_load_but_gets_no_state_before_the_check(stored, folder, resumes):
    ramet, start, document = stored.ramet, ("create", "--from", "s"), stored.document
    if resumes:
        paused = ramet(*start)
        before = set((ramet.home / "manifests").iterdir())
        ramet("pause", paused)
        [manifest] = set((ramet.home / "manifests").iterdir()) - before
        start, document = ("resume", paused), json.loads(manifest.read_text())
        ramet("gc")
    places = packs.places(ramet.home)
    *_, (_, _, digest) = packs.chunks(places[document["memory"]].read())

    with changed(places[digest].pack, places[digest].damage):
        answer, steps = traced_start(ramet, folder / "trace", *start)
    assert steps == ["VMM"]
    assert answer["error"]["code"] == "damaged"
    assert "the memory at" in answer["error"]["message"]
    assert list((ramet.home / "sandboxes").iterdir()) == []

    # The control: the trace does show the state being sent. The failure was not cached either.
    _, steps = traced_start(ramet, folder / "trace", *start)
    assert steps == ["VMM", "seal", "devices"]
    assert ramet.sh(ramet("ls", "-q"), "cat file /dev/shm/file") == "disk\nmemory"


@pytest.mark.long
def test_a_damaged_snapshot_boots_from_its_disk_and_is_never_collected(stored):
    ramet = stored.ramet
    index = stored.places[stored.index]
    with changed(index.pack, index.damage):
        ramet("gc")
        # Without the counts of an earlier collection, the snapshot could refer to anything.
        ramet("shutdown")
        (ramet.home / "index.db").unlink()
        assert "until snapshot 's' is mended or removed" in ramet.fails("gc")
        from_disk = ("run", "--from", "s", "--boot-disk", "--shell", "cat file; ls /dev/shm")
        assert ramet(*from_disk) == "disk"
    assert stored.works()


@pytest.mark.core
def test_changes_after_a_load_reach_no_running_or_later_sandbox(stored):
    ramet = stored.ramet
    running = ramet("create", "--from", "s")
    for path in (ramet.home / "packs").iterdir():
        path.write_bytes(bytes(path.stat().st_size))
    assert ramet.sh(running, "cat /dev/shm/file") == "memory"
    assert stored.works()
    assert (ramet.home / "daemon.log").read_text().count("of memory for snapshot:s") == 1

    ramet("rm", running)
    ramet("shutdown")
    assert "the device state" in stored.refusal()


def test_data_replaced_with_its_digests_needs_the_host_key(stored, folder):
    """Also asserts the limit that SECURITY.md states: whoever can read the key can forge."""
    ramet = stored.ramet
    ramet("shutdown")
    objects = {}

    def put(data):
        (folder / "new").write_bytes(data)
        name = b3sum(folder / "new")
        objects[name] = data
        return name

    index = stored.places[stored.index].read()
    for at in range(8, len(index), 40):
        digest = index[at : at + 32]
        chunk = stored.places[digest.hex()].read()
        forged = re.sub(b"memory\n\0{64}", b"forged\n" + bytes(64), chunk)
        if forged != chunk:
            index = index.replace(digest, bytes.fromhex(put(forged)))
    text = json.dumps(stored.document | {"memory": put(index)})
    (folder / "manifest").write_text(text)

    for name in (stored.manifest.name, b3sum(folder / "manifest")):
        stored.repoint(text, name)
        assert "does not match its digest under this host-key" in stored.refusal()
        ramet("shutdown")

    (ramet.home / "packs" / ("0" * 64)).write_bytes(packs.pack_of(objects))
    stored.repoint(text, b3sum(folder / "manifest", (ramet.home / "host-key").read_bytes()))
    assert ramet("run", "--from", "s", "--", "cat", "/dev/shm/file") == "forged"


@pytest.mark.alone
def test_the_identity_check_on_disks_misses_a_write_through_a_dirty_mapping(stored):
    """The other limit that SECURITY.md states. Such a write changes neither mtime nor ctime."""
    stored.layer.chmod(0o600)
    with stored.layer.open("r+b") as file, mmap.mmap(file.fileno(), 0) as mapping:
        stored.layer.chmod(0o400)
        # A sync by anyone in between cleans the page, and the write is then seen after all.
        for _ in range(10):
            mapping[4000] = 0
            ctime = stored.layer.stat().st_ctime_ns
            assert stored.works()
            mapping[4000] = 1
            if stored.layer.stat().st_ctime_ns == ctime:
                break
        assert stored.works()
        assert "disk layer" in stored.ramet.fails("snapshot", "verify", "s")
        assert "disk layer" in stored.ramet.json("create", "--from", "s")["error"]["message"]


@pytest.mark.long
def test_a_boot_snapshot_that_fails_its_check_is_set_aside_and_rebuilt(new_home):
    ramet = new_home()
    [manifest] = (ramet.home / "manifests").iterdir()
    places = packs.places(ramet.home)
    index = places[json.loads(manifest.read_text())["memory"]].read()
    places[index[4008:4040].hex()].damage()

    result = ramet.json("run", "--", "echo", "fine")
    assert (result["stdout"], result["start"]) == ("fine\n", "boot")
    assert "the boot snapshot was set aside: the memory at" in result["notes"][0]
    ramet("shutdown")
    assert ramet.json("run", "--", "true")["start"] == "restore"

    ramet("shutdown")
    flip(next((ramet.home / "images").iterdir()))
    assert "ramet setup mends" in ramet.fails("run", "--", "true", status=125)
    ramet("setup")
    assert ramet.json("run", "--", "true")["start"] == "restore"


@pytest.mark.long
def test_another_vmm_costs_a_boot_snapshot_but_no_users_state(new_home, area, faults):
    ramet = Stored(new_home()).ramet
    paused = ramet("create", "--from", "s")
    ramet("pause", paused)
    ramet("shutdown")

    ramet.configure(NO_JAIL + NO_POOL).env |= {
        "RAMET_QEMU": str(area / "faulty_qemu.py"),
        "FAULTS": str(faults.folder),
    }
    faults.plan()
    assert "made with another VMM build" in ramet.json("run", "--", "true")["notes"][0]

    # From here on QEMU has other hardware than the one that saved all three.
    faults.plan(replace=["-smp", "1"])
    result = ramet.json("run", "--", "nproc")
    assert (result["stdout"], result["start"]) == ("1\n", "boot")
    assert "it would not load: qemu exited" in result["notes"][0]
    assert "ramet create --from s --boot-disk" in ramet.fails("create", "--from", "s")
    assert f"ramet resume {paused} --boot-disk" in ramet.fails("resume", paused)
    assert ramet.inspect(paused)["state"] == "paused"
    ramet("resume", paused, "--boot-disk")
    assert ramet.sh(paused, "hostname; cat file; ls /dev/shm") == f"{paused}\ndisk"
