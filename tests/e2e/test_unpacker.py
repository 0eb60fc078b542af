"""What an archive gains by taking over libarchive."""

import re
import socket
import subprocess
import sys
from pathlib import Path

from containers import entry, tar, tool
from harness import NO_JAIL, NO_POOL

SOURCE = Path(__file__).parents[1] / "support/hostile_libarchive.c"

# Calls the library with no limit at all, on an input that is open for writing.
UNCONFINED = """
import ctypes, sys
library, given = ctypes.CDLL(sys.argv[1]), open(sys.argv[2], "r+b")
library.archive_read_new.restype = ctypes.c_void_p
library.archive_error_string.restype = ctypes.c_char_p
archive = ctypes.c_void_p(library.archive_read_new())
library.archive_read_next_header(archive, None)
print(library.archive_error_string(archive).decode())
"""


def put_hostile_library(folder, key, port):
    """The real library gets another name, and the hostile one links to it."""
    real = subprocess.check_output(["cc", "-print-file-name=libarchive.so.13"], text=True).strip()
    renamed = folder / "libarchivx.so.13"
    renamed.write_bytes(Path(real).read_bytes().replace(b"libarchive.so", b"libarchivx.so"))
    options = (f'-DKEY="{key}"', f"-DPORT={port}", "-shared", "-fPIC", "-Wl,--no-as-needed")
    tool("cc", *options, "-o", folder / "libarchive.so.13", SOURCE, renamed)


def test_a_parser_that_is_taken_over_reaches_nothing_and_its_crash_fails_one_request(
    new_home, folder
):
    home = new_home(LD_LIBRARY_PATH=str(folder), SECRET="of the daemon").configure(NO_POOL)
    archive = tar([entry("file")])
    (folder / "files").mkdir()
    (folder / "files/vmlinuz").write_bytes(archive)

    def reached(*command):
        said = home.fails(*command, input=archive)
        return [
            one.split() for one in re.search(r"start \[(.*)\], and now \[(.*)\]", said).groups()
        ]

    with socket.create_server(("127.0.0.1", 0)) as server:
        put_hostile_library(folder, home.home / "host-key", server.getsockname()[1])
        upload = ("image", "import", "-", "--name", "uploaded")
        assert reached(*upload) == [[], []]
        assert reached("snapshot", "import", "-") == [[], []]
        assert reached("volume", "create", "filled", "--from", folder / "files") == [[], []]

        # A kernel is unpacked in memory, and so may take more.
        assert reached("kernel", "add", folder / "files/vmlinuz") == [[], ["memory"]]

        daemon, before = home.await_idle(), home.stored()
        said = home.fails(*upload, input=tar([entry("crash")]))
        assert "the process that unpacks it was killed by signal" in said
        assert (home.await_idle(), home.stored()) == (daemon, before)

        # Without the jail, only the unpacker's own limits are left, which begin before its input.
        home("shutdown")
        home.configure(NO_JAIL + NO_POOL)
        assert reached(*upload) == [["key", "network", "variable"], ["variable"]]

        library = (folder / "libarchive.so.13", folder / "files/vmlinuz")
        said = subprocess.check_output(
            [sys.executable, "-c", UNCONFINED, *library], env={"LD_LIBRARY_PATH": folder}, text=True
        )
        assert "now [ key network input memory ]" in said
