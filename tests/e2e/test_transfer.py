"""snapshot export and import."""

import json
import os
import tarfile

import pytest
from harness import b3sum, eventually, give_to_user


def contents(ramet):
    folders = ("packs", "layers", "manifests", "images", "ramet-scratch")
    return [sorted(os.listdir(ramet.home / name)) for name in folders]


def entry(name, data=b"", **fields):
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info.tobuf() + data + bytes(-len(data) % 512)


@pytest.mark.long
def test_a_snapshot_moves_to_another_home_and_bad_archives_do_not(new_home, folder):
    first, second = new_home(), new_home()
    source = first("create")
    first.sh(source, "echo disk >file; echo memory >/dev/shm/file")
    first("snapshot", "create", source, "moved")
    archive = folder / "archive"
    first("snapshot", "export", "moved", archive)
    first.stop()
    assert archive.stat().st_mode & 0o777 == 0o600

    whole = archive.read_bytes()
    with tarfile.open(archive) as tar:
        members = tar.getmembers()
        manifest = json.load(tar.extractfile(members[0]))
    rest = whole[members[1].offset :]
    devices = next(member for member in members if member.name.endswith(manifest["devices"]))
    layer = next(member for member in members if member.name.endswith(manifest["layers"][-1]))

    def flipped(offset):
        return whole[:offset] + bytes([whole[offset] ^ 1]) + whole[offset + 1 :]

    def with_manifest(profile=None, **changes):
        document = manifest | changes | {"profile": manifest["profile"] | (profile or {})}
        (folder / "part").write_text(json.dumps(document))
        return entry(f"manifests/{b3sum(folder / 'part')}", json.dumps(document).encode()) + rest

    ends = [member.offset for member in members[1:]] + [len(whole)]

    def without(member):
        return whole[: member.offset] + whole[ends[members.index(member)] :]

    objects = {member.name[8:]: member for member in members if member.name.startswith("objects/")}
    index = objects[manifest["memory"]]
    chunk = next(member for member in objects.values() if member not in (index, devices))
    incomplete = [
        (without(one), f"it lacks {one.name}") for one in (members[1], layer, devices, index, chunk)
    ]
    cases = [
        (b"", "it is empty"),
        (b"not an archive" * 100, "not a tar archive"),
        (whole[: len(whole) // 2], "damaged or truncated"),
        (flipped(members[0].offset_data + 20), "does not match its digest"),
        (flipped(members[1].offset_data + 99_999), "does not match its digest"),
        (flipped(layer.offset_data + 1000), "does not match its digest"),
        (flipped(devices.offset_data + 1000), "does not match its digest"),
        incomplete[2],
        (whole[: members[1].offset] + entry("../../escape", b"x") + rest, "has no place"),
        (entry(members[0].name, type=tarfile.SYMTYPE, linkname="/etc/passwd"), "has no place"),
        (with_manifest(format=2), "upgrade ramet"),
        (with_manifest(layers=["../host-key"]), "malformed"),
        (with_manifest(layers=[*manifest["layers"], manifest["layers"][0]]), "no qcow2 file"),
        (with_manifest(purpose="snapshot:../x"), "must be 1 to 128"),
        (with_manifest({"cpus": 9999}), "out of range"),
        (with_manifest({"memory_bytes": 128 << 20}), "index is malformed"),
        (with_manifest({"kernel_digest": "0" * 64}), "not admitted here"),
    ]
    second("gc")
    before = contents(second)
    for data, cause in cases:
        (folder / "bad").write_bytes(data)
        result = second.run("snapshot", "import", give_to_user(folder / "bad"))
        assert (result.returncode, cause in result.stderr) == (1, True), (cause, result.stderr)
        eventually(lambda: contents(second) == before, f"nothing to be left of: {cause}")
        assert second.json("snapshot", "ls") == []

    # The archive must not depend on the first home's key.
    second("shutdown")
    (second.home / "host-key").unlink()
    assert second("snapshot", "import", archive) == "moved"
    assert "--replace" in second.fails("snapshot", "import", archive)
    assert second("snapshot", "import", "-", "copy", input=whole) == "copy"
    assert second("run", "--from", "copy", "--", "cat", "file", "/dev/shm/file") == "disk\nmemory"

    # The store has every part now, and must neither supply one nor show that it has it.
    for data, cause in incomplete:
        assert cause in second.fails("snapshot", "import", "-", "stolen", input=data)
    assert len({one["added_bytes"] for one in second.json("snapshot", "ls")}) == 1
