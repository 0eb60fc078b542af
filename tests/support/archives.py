"""Exported snapshots, as another host or a forger would have written them."""

import json
import tarfile

from harness import b3sum, give_to_user


def with_manifest(archive, **changes):
    """Returns a copy with these members of the manifest replaced. None removes a member."""
    with tarfile.open(archive) as tar:
        first, second = tar.next(), tar.next()
        manifest = json.load(tar.extractfile(first)) | changes
    text = json.dumps({key: value for key, value in manifest.items() if value is not None}).encode()
    copy = archive.with_suffix(".changed")
    copy.write_bytes(text)
    entry = tarfile.TarInfo(f"manifests/{b3sum(copy)}")
    entry.size = len(text)
    rest = archive.read_bytes()[second.offset :]
    copy.write_bytes(entry.tobuf() + text + bytes(-len(text) % tarfile.BLOCKSIZE) + rest)
    return give_to_user(copy)
