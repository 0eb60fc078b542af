"""Kernel admission, with Debian's real kernels."""

import os
import random
import subprocess

import pytest
from harness import give_to_user

pytestmark = pytest.mark.long

CONSEQUENCE = "clones of one memory image can return the same random numbers"


def unpack(deb, folder):
    subprocess.run(["dpkg-deb", "--extract", deb, folder], check=True)
    give_to_user(folder)
    return next(folder.glob("boot/vmlinuz-*")), next(folder.glob("boot/config-*"))


@pytest.fixture(scope="module")
def old_deb(area):
    """Debian's 6.1 cloud kernel, from this host's apt sources, with package lists of our own."""
    folder = area / "old-kernel"
    (folder / "lists/partial").mkdir(parents=True)
    options = ["-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
    subprocess.run(["apt-get", *options, "-qq", "update"], check=False, capture_output=True)
    names = subprocess.check_output(["apt-cache", *options, "pkgnames", "linux-image-6.1.0-"])
    cloud = [name for name in names.decode().split() if name.endswith("-cloud-amd64-unsigned")]
    assert cloud, "apt offers no 6.1 cloud kernel; these tests need Debian 12's sources"
    newest = max(cloud, key=lambda name: int(name.split("-")[3]))
    subprocess.run(["apt-get", *options, "-qq", "download", newest], check=True, cwd=folder)
    return next(give_to_user(folder).glob("*.deb"))


@pytest.fixture(scope="module")
def good_deb(cache, template):
    return max(cache.glob("ramet/base-*/kernel.deb"), key=os.path.getmtime)


def refusal(ramet, *arguments):
    before = ramet.json("kernel", "ls"), os.listdir(ramet.home / "kernels")
    error = ramet.json("kernel", "add", *arguments)["error"]
    assert error["code"] == "kernel_refused"
    assert (ramet.json("kernel", "ls"), os.listdir(ramet.home / "kernels")) == before
    return error["message"]


def vmgenid_refusal(ramet, *arguments):
    message = refusal(ramet, *arguments)
    assert "CONFIG_VMGENID" in message
    assert CONSEQUENCE in message
    return message


def test_every_installed_kernel_passes_admission_again_and_runs(new_home):
    ramet = new_home()
    [kernel] = ramet.json("kernel", "ls")
    assert (kernel["default"], kernel["admission"]) == (True, "config and behaviour")

    files = ramet.home / "kernels" / kernel["digest"]
    for module in (files / "modules").iterdir():
        os.link(module, ramet.home.parent / f"{module.name}.ko")
    again = ramet.json(
        "kernel", "add", files / "vmlinux", "--modules", ramet.home.parent, "--name", "again"
    )
    assert (again["digest"], again["admission"]) == (kernel["digest"], "behaviour")
    assert again["default"] is False

    sandbox = ramet("create", "--kernel", "again")
    assert ramet("exec", sandbox, "--", "uname", "-r") == kernel["release"]
    assert f"in use by sandbox {sandbox}" in ramet.fails("kernel", "rm", "again")
    ramet("rm", sandbox)
    ramet("kernel", "rm", "again")
    assert ramet.json("kernel", "ls") == [kernel]
    assert ramet("run", "--", "uname", "-r") == kernel["release"]


def test_the_6_1_kernel_is_refused_by_its_config(ramet, old_deb, folder):
    by_config = "its configuration does not set CONFIG_VMGENID"
    assert by_config in vmgenid_refusal(ramet, old_deb)
    assert by_config in vmgenid_refusal(ramet, unpack(old_deb, folder)[0])


def test_the_6_1_kernel_is_refused_by_its_behaviour(ramet, old_deb, folder):
    kernel, config = unpack(old_deb, folder)
    config.write_text("CONFIG_VMGENID=y\n")
    assert "did not reseed" in vmgenid_refusal(ramet, kernel)
    config.unlink()
    assert "did not reseed" in vmgenid_refusal(ramet, kernel, "--modules", folder / "lib/modules")


def test_a_good_kernel_is_refused_if_it_is_not_seen_to_react(faulty, faults, good_deb):
    faults.plan(pin=True)
    assert "did not reseed" in vmgenid_refusal(faulty, good_deb)


def test_setup_refuses_such_a_kernel_too(new_home, cache, old_deb, folder):
    # The cache may have the bases of other versions of ramet too.
    for base in cache.glob("ramet/base-*"):
        poisoned = folder / "cache/ramet" / base.name
        poisoned.mkdir(parents=True)
        (poisoned / "kernel.deb").write_bytes(old_deb.read_bytes())
        (poisoned / "base.squashfs").touch()
    ramet = new_home(empty=True, XDG_CACHE_HOME=str(give_to_user(folder / "cache")))
    assert CONSEQUENCE in ramet.fails("setup")
    assert ramet.json("kernel", "ls") == []


def test_damaged_and_false_kernels_are_refused(ramet, good_deb, folder):
    bzimage = unpack(good_deb, folder)[0]
    vmlinux = next(ramet.home.glob("kernels/*/vmlinux"))
    junk = random.Random(2).randbytes(100_000) + b"vmgenid CONFIG_VMGENID=y\nLinux version 6.12 "
    cases = [
        (good_deb.read_bytes()[:9_000_000], "truncated"),
        (bzimage.read_bytes()[:5_000_000], "truncated"),
        (vmlinux.read_bytes()[:20_000_000], "truncated"),
        (b"junk" + junk, "not a .deb, a bzImage or an ELF vmlinux"),
        (b"", "not a .deb, a bzImage or an ELF vmlinux"),
        (ramet.binary.read_bytes() + junk + bytes(100), "no PVH entry point"),
    ]
    for content, cause in cases:
        (folder / "bad").write_bytes(content)
        assert cause in vmgenid_refusal(ramet, give_to_user(folder / "bad"))

    message = refusal(ramet, bzimage, "--name", "without-modules")
    assert "lacks CONFIG_VIRTIO_BLK, CONFIG_SQUASHFS, CONFIG_OVERLAY_FS" in message
    assert "No such file" in ramet.fails("kernel", "add", folder / "absent")
    assert "unknown option --force" in ramet.fails("kernel", "add", "--force", bzimage, status=2)
