"""Container images for the tests, made by umoci and skopeo."""

import hashlib
import io
import json
import os
import shutil
import stat
import subprocess
import tarfile
from pathlib import Path

MTIME = 1_600_000_000


def entry(name, data=b"", kind=tarfile.REGTYPE, mode=0o644, xattrs=None, **fields):
    info = tarfile.TarInfo(os.fsdecode(name))
    info.type, info.mode, info.size, info.mtime = kind, mode, len(data), MTIME
    info.pax_headers = {
        f"SCHILY.xattr.{key}": os.fsdecode(value) for key, value in (xattrs or {}).items()
    }
    for key, value in fields.items():
        setattr(info, key, value)
    return info, data


def directory(name, mode=0o755, **fields):
    return entry(name, kind=tarfile.DIRTYPE, mode=mode, **fields)


def symlink(name, target):
    return entry(name, kind=tarfile.SYMTYPE, mode=0o777, linkname=target)


def hardlink(name, target):
    return entry(name, kind=tarfile.LNKTYPE, linkname=target)


def program(name, path, mode=0o755, **fields):
    return entry(name, Path(path).read_bytes(), mode=mode, **fields)


def tar(entries, mode="w", format=tarfile.PAX_FORMAT):
    data = io.BytesIO()
    with tarfile.open(fileobj=data, mode=mode, format=format) as archive:
        for info, content in entries:
            archive.addfile(info, io.BytesIO(content))
    return data.getvalue()


def busybox():
    """A root filesystem with a shell and no C library."""
    path = shutil.which("busybox")
    applets = set(subprocess.check_output([path, "--list"], text=True).split()) - {"busybox"}
    return [
        directory("bin"),
        program("bin/busybox", path),
        *(symlink(f"bin/{name}", "busybox") for name in sorted(applets)),
        directory("etc"),
        entry("etc/passwd", b"root:x:0:0::/root:/bin/sh\napp:x:1500:1600::/srv:/bin/sh\n"),
        entry("etc/group", b"root:x:0:\nstaff:x:1600:\n"),
    ]


def tool(*argv):
    result = subprocess.run(argv, capture_output=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


def skopeo(source, target, *options):
    tool("skopeo", "--insecure-policy", "copy", "--dest-tls-verify=false", *options, source, target)


def digest_of(data):
    return "sha256:" + hashlib.sha256(data).hexdigest()


class Layout:
    """An OCI layout."""

    def __init__(self, path):
        self.path = path
        tool("umoci", "init", "--layout", path)

    def add(self, tag, *layers, config=()):
        image = f"{self.path}:{tag}"
        tool("umoci", "new", "--image", image)
        for layer in layers:
            file = self.path.with_suffix(".layer")
            file.write_bytes(layer if isinstance(layer, bytes) else tar(layer))
            tool("umoci", "raw", "add-layer", "--image", image, file)
            file.unlink()
        tool("umoci", "config", "--image", image, *config)
        tool("chmod", "-R", "a+rX", self.path)
        return image

    def blob(self, digest):
        return self.path / "blobs" / digest.replace(":", "/")

    def descriptor(self, tag):
        listed = json.loads((self.path / "index.json").read_text())["manifests"]
        return next(one for one in listed if tag in one["annotations"].values())

    def manifest(self, tag):
        return json.loads(self.blob(self.descriptor(tag)["digest"]).read_text())

    def add_index(self, tag, **tags_by_architecture):
        kind = "application/vnd.oci.image.index.v1+json"
        manifests = [
            self.descriptor(inner) | {"platform": {"os": "linux", "architecture": architecture}}
            for architecture, inner in tags_by_architecture.items()
        ]
        data = json.dumps({"schemaVersion": 2, "mediaType": kind, "manifests": manifests}).encode()
        self.blob(digest_of(data)).write_bytes(data)
        index = json.loads((self.path / "index.json").read_text())
        named = {"annotations": {"org.opencontainers.image.ref.name": tag}, "mediaType": kind}
        index["manifests"].append(named | {"digest": digest_of(data), "size": len(data)})
        (self.path / "index.json").write_text(json.dumps(index))
        return f"{self.path}:{tag}"


def with_link_groups(tree, groups):
    for names in groups.values():
        for name in names:
            tree[name]["names"] = sorted(names)
    return tree


def tree_by_umoci(image, bundle):
    """Only root can give files their owners, so for anybody else all are root's."""
    rootless = os.geteuid() != 0
    tool("umoci", "unpack", *(["--rootless"] if rootless else []), "--image", image, bundle)
    tree, groups = {}, {}
    for folder, folders, files in os.walk(bundle / "rootfs"):
        for path in (Path(folder, name) for name in folders + files):
            status = path.lstat()
            name = str(path.relative_to(bundle / "rootfs"))
            regular = stat.S_ISREG(status.st_mode)
            tree[name] = {
                "mode": stat.filemode(status.st_mode),
                "owner": (0, 0) if rootless else (status.st_uid, status.st_gid),
                "link": os.readlink(path) if path.is_symlink() else "",
                "content": regular and (digest_of(path.read_bytes()), status.st_mtime),
                "xattrs": {
                    key: os.getxattr(path, key, follow_symlinks=False)
                    for key in os.listxattr(path, follow_symlinks=False)
                    if key.startswith("user.") and key != "user.rootlesscontainers"
                },
            }
            groups.setdefault(status.st_ino, []).append(name)
    return with_link_groups(tree, groups)


def exported_layer(ramet, name):
    with ramet.start("image", "export", name, "-", "--tag", "exported") as export:
        archive = export.stdout.read()
    assert export.returncode == 0
    with tarfile.open(fileobj=io.BytesIO(archive)) as layout:
        [manifest] = json.load(layout.extractfile("manifest.json"))
        return layout.extractfile(manifest["Layers"][0]).read()


def tree_of_image(ramet, name):
    """The tree in the one layer of its export."""
    kinds = {
        tarfile.DIRTYPE: stat.S_IFDIR,
        tarfile.SYMTYPE: stat.S_IFLNK,
        tarfile.FIFOTYPE: stat.S_IFIFO,
        tarfile.REGTYPE: stat.S_IFREG,
    }
    tree, groups = {}, {}
    with tarfile.open(fileobj=io.BytesIO(exported_layer(ramet, name))) as archive:
        for info in archive:
            info.name = os.path.normpath(info.name)
            if info.islnk():
                info.linkname = os.path.normpath(info.linkname)
            if info.name == ".":
                continue
            groups.setdefault(info.linkname if info.islnk() else info.name, []).append(info.name)
            if info.islnk():
                tree[info.name] = dict(tree[info.linkname])
                continue
            tree[info.name] = {
                "mode": stat.filemode(kinds[info.type] | info.mode),
                "owner": (info.uid, info.gid) if os.geteuid() == 0 else (0, 0),
                "link": info.linkname,
                "content": info.isreg()
                and (digest_of(archive.extractfile(info).read()), info.mtime),
                "xattrs": {
                    key.removeprefix("SCHILY.xattr."): os.fsencode(value)
                    for key, value in info.pax_headers.items()
                    if key.startswith("SCHILY.xattr.user.")
                },
            }
    return with_link_groups(tree, groups)
