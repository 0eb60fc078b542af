"""The choice of a VMM, and what moves between the two."""

import re
from pathlib import Path

import pytest
from archives import with_manifest
from harness import NO_JAIL, NO_POOL

SOURCE = Path(__file__).parents[2] / "src"
AUTO, QEMU = {"RAMET_VMM": "auto"}, {"RAMET_VMM": "qemu"}


def old_firecracker(folder):
    path = folder / "firecracker"
    path.write_text("#!/bin/sh\necho Firecracker v1.16.0")
    path.chmod(0o755)
    return path


def test_no_code_outside_src_vmm_asks_which_backend_it_has():
    asks = re.compile(
        r'"(qemu|firecracker)"|(qemu|firecracker)[_/]|backend\.h|(cmp|0)\(.*ops->name'
    )
    found = {
        path.relative_to(SOURCE).parts[0]
        for path in SOURCE.rglob("*.[ch]")
        if asks.search(path.read_text())
    }
    assert found == {"vmm"}


def test_a_choice_is_never_swapped_and_doctor_says_where_to_get_firecracker(new_home, folder):
    ramet = new_home(RAMET_VMM="firecracker", RAMET_FIRECRACKER="", PATH=f"{folder}:/usr/bin")
    assert "Firecracker needs KVM" in ramet.fails("create", env={"RAMET_ACCEL": "tcg"})
    assert "auto, firecracker or qemu" in ramet.fails("create", env={"RAMET_VMM": "xen"})
    missing = ramet.check("vmm")
    assert (missing["status"], "firecracker/releases" in missing["detail"]) == ("fail", True)

    old_firecracker(folder)
    old = ramet.check("vmm")
    assert old["status"] == "fail"
    assert "is Firecracker 1.16.0, and ramet needs 1.16.1 or later" in old["detail"]
    assert "Firecracker" in ramet.fails("create")
    assert ramet.check("vmm", env=AUTO)["detail"].startswith("QEMU")


@pytest.mark.emulated_host
def test_memory_from_kvm_needs_the_cpus_features_and_not_its_cpuinfo(new_home, folder):
    ramet = new_home().configure(NO_POOL)
    source = ramet("create")
    ramet.sh(source, "echo memory >/dev/shm/file")
    cpuid = ramet.json("snapshot", "create", source, "saved")["cpuid"]
    ramet("rm", source)
    ramet("snapshot", "export", "saved", folder / "archive")

    def outcome(**changes):
        ramet("snapshot", "import", with_manifest(folder / "archive", **changes), "--replace")
        result = ramet.run("run", "--from", "saved", "--", "cat", "/dev/shm/file")
        return result.stdout.decode() or result.stderr

    other = "0" * 64
    assert outcome(host_cpu=other, cpuid=cpuid | {"7.0.ebx": 0}) == "memory\n"
    refusal = outcome(cpuid=cpuid | {"7.0.ebx": cpuid["7.0.ebx"] | 1 << 16})
    assert "this host lacks: avx512f. Nothing was deleted" in refusal
    # As the first release stored it.
    assert outcome(cpuid=None) == "memory\n"
    assert "did not record CPUID" in outcome(cpuid=None, host_cpu=other)


@pytest.mark.firecracker
def test_auto_takes_the_best_that_suits(ramet):
    assert ramet.json("create", env=AUTO)["vmm"] == "firecracker"
    assert "up to 32 vCPUs" in ramet.fails("create", "--cpus", "33")
    assert ramet.check("vmm", env=AUTO | {"RAMET_ACCEL": "tcg"})["detail"].startswith("QEMU")


@pytest.mark.firecracker
@pytest.mark.emulated_host
def test_without_fuse_auto_takes_qemu_and_firecracker_still_runs(new_home):
    ramet = new_home().configure(NO_POOL)
    source = ramet("create")
    ramet.sh(source, "echo disk >file; sync; echo memory >/dev/shm/file")
    ramet("pause", source)
    ramet("shutdown")

    Path("/dev/fuse").chmod(0o600)
    try:
        chosen = ramet.check("vmm", env=AUTO)
        assert (chosen["status"], chosen["detail"][:4]) == ("warn", "QEMU")
        assert "copy the whole disk at each fork: /dev/fuse is closed to you" in chosen["detail"]
        assert ramet.check("vmm")["status"] == "warn"
        ramet("resume", source)
        [copied] = ramet.fork(source)
        assert len(list((ramet.home / "sandboxes" / copied).glob("disk.*"))) == 1
    finally:
        Path("/dev/fuse").chmod(0o666)

    [layered] = ramet.fork(copied)
    assert len(list((ramet.home / "sandboxes" / layered).glob("disk.*"))) == 2
    for one in (copied, layered):
        read = "echo 3 >/proc/sys/vm/drop_caches; cat file /dev/shm/file"
        assert ramet.root(one, read) == "disk\nmemory"


@pytest.mark.firecracker
def test_a_disk_moves_between_backends_and_memory_does_not(new_home):
    ramet = new_home()
    source = ramet("create", env=QEMU)
    ramet.sh(source, "head -c 3M /dev/urandom >data; md5sum data >sum; echo memory >/dev/shm/file")
    ramet("snapshot", "create", source, "whole")
    refusal = ramet.fails("create", "--from", "whole")
    assert "loads only into the VMM that saved it, so it needs RAMET_VMM=qemu" in refusal
    assert ramet("run", "--from", "whole", "--", "cat", "/dev/shm/file", env=AUTO) == "memory"

    moved = ramet.json("create", "--from", "whole", "--boot-disk")
    assert moved["vmm"] == "firecracker"
    assert ramet.sh(moved["id"], "md5sum -c sum; echo both >file") == "data: OK"
    ramet("snapshot", "create", moved["id"], "back")
    assert "needs RAMET_VMM=firecracker" in ramet.fails("create", "--from", "back", env=QEMU)
    check = ("--boot-disk", "--shell", "md5sum -c sum; cat file")
    assert ramet("run", "--from", "back", *check, env=QEMU) == "data: OK\nboth"


@pytest.mark.qemu
@pytest.mark.shard(7)
def test_a_qemu_without_a_disk_server_merges_its_own_layers(new_home):
    """As one that the last release started does."""
    ramet = new_home().configure(NO_JAIL)
    parent = ramet("create")
    for number in range(12):
        ramet.sh(parent, f"echo {number} >file{number}; sync")
        ramet("rm", *ramet.fork(parent))
    ramet("shutdown")
    [child] = ramet.fork(parent)
    assert len(list((ramet.home / "sandboxes" / child).glob("disk.*"))) < 12
    read = ramet.sh(child, "for n in $(seq 0 11); do dd if=file$n iflag=direct status=none; done")
    assert read.split() == list(map(str, range(12)))
