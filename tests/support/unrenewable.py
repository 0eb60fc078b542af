"""Programs with a generator of keys that ramet cannot renew: a page that fork(2) would wipe."""

SOURCE = """
import mmap, os, sys, time
page = mmap.mmap(-1, 4096, flags=mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
page.madvise(18)  # MADV_WIPEONFORK
page.write(os.urandom(int(sys.argv[1])))
print("ready", flush=True)
time.sleep(9999)
"""

SHARED = ("python3", "-c", SOURCE, "32")
SUSPECTED = ("python3", "-c", SOURCE, "8")  # too little to be a key


def check_refusal(message, pid=None):
    assert f"python3 (pid {pid})" in message if pid else "python3 (pid " in message, message
    for way_on in ("--allow-shared", '"allow_shared": true', "[fork]"):
        assert way_on in message, message
