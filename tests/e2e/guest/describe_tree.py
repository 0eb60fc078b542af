"""Describes the paths that stdin lists, as containers.tree_by_umoci does."""

import hashlib
import json
import os
import stat
import sys
from pathlib import Path

os.chdir("/")
tree, groups = {}, {}
for name in json.load(sys.stdin):
    path = Path(name)
    status = path.lstat()
    regular = stat.S_ISREG(status.st_mode)
    tree[name] = {
        "mode": stat.filemode(status.st_mode),
        "owner": (status.st_uid, status.st_gid),
        "link": os.readlink(path) if path.is_symlink() else "",
        "content": regular
        and ("sha256:" + hashlib.sha256(path.read_bytes()).hexdigest(), status.st_mtime),
        "xattrs": {
            key: os.getxattr(path, key).hex() for key in os.listxattr(path, follow_symlinks=False)
        },
        "children": os.listdir(path) if stat.S_ISDIR(status.st_mode) else [],
        "names": groups.setdefault((status.st_dev, status.st_ino), []),
    }
    tree[name]["names"].append(name)
    tree[name]["names"].sort()
json.dump(tree, sys.stdout)
