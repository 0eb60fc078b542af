"""`ramet diff` names what differs and nothing else, and its patches apply."""

import os
import pty
import subprocess
import tarfile
from io import BytesIO

import pytest
from harness import give_to_user

BEFORE = r"""
mkdir -p /w/gone/deep /w/.git; cd /w
seq 20 > text; printf 'a\r\nb\r\n' > crlf; printf one > no-newline; : > empty-gone; : > empty-filled
head -c 3000 /dev/urandom > binary; cp binary binary-gone; echo x > emptied; echo x > gone/deep/file
echo x > 'mode only'; echo x > to-link; ln -s text link; ln -s text to-file; ln -s text link-gone
echo old > same-size; echo x > untouched; echo x > both; head -c 4096 /dev/zero | tr '\0' m > mapped
"""
AFTER = r"""
cd /w; rm -r gone empty-gone binary-gone to-link link to-file link-gone
sed -i 's/^2$/two/;s/^19$/diff -a -u -N a\/00000001 /' text; printf 'a\r\nc\r\n' > crlf
printf two > no-newline; echo x > empty-filled; : > emptied; : > 'new empty'; chmod +x 'mode only'
head -c 100 /dev/urandom >> binary; printf '\0\n\377' > binary-new
ln -s 'a b' to-link; ln -s crlf link; echo x > to-file; ln -s ../nowhere link-new
printf 'x\e]0;title\a\n' > $'esc\e[2J\nD forged'; echo x > $'latin\xe9'; echo x > 'é "q" \'
echo x > .git/config; echo y > both
touch -r same-size /dev/shm/go; echo new > same-size; touch -r /dev/shm/go same-size
"""
WRITE_MAPPED = """
import mmap, os, time
file = open("/w/mapped", "r+b")
view = mmap.mmap(file.fileno(), 0)
view[0] = ord("m")
print("ready", flush=True)
while not os.path.exists("/dev/shm/go"):
    time.sleep(0.05)
view[1] = ord("!")
"""


def tree_of(folder):
    """What a patch can express."""
    return {
        os.fsencode(path.relative_to(folder)): (
            os.readlink(path)
            if path.is_symlink()
            else (path.read_bytes(), path.stat().st_mode & 0o100)
        )
        for path in folder.rglob("*")
        if (path.is_symlink() or path.is_file()) and ".git" not in path.parts
    }


def unpack(archive, folder):
    with tarfile.open(fileobj=BytesIO(archive)) as tar:
        tar.extractall(folder)
    return folder


def archive_of(ramet, sandbox):
    return ramet.run("exec", sandbox, "--", "tar", "-cC", "/", "w").stdout


def on_terminal(ramet, *arguments):
    ours, theirs = pty.openpty()
    with ramet.start(*arguments, stdout=theirs), open(ours, "rb") as screen:
        os.close(theirs)
        shown = b""
        try:
            while piece := screen.read1():
                shown += piece
        except OSError:
            return shown
    return shown


def test_against_the_image_it_lists_what_differs_and_nothing_else(ramet, sandbox):
    assert ramet("diff", sandbox) == ""
    ramet.root(
        sandbox,
        r"""
        cd /etc; touch passwd; cp issue /dev/shm; echo x >> issue; cat /dev/shm/issue > issue
        touch -r issue.net /dev/shm/then; printf '#' | dd of=issue.net conv=notrunc status=none
        touch -r /dev/shm/then issue.net; chown 1:1 group; chmod 700 /opt; rm debian_version
        echo x > /tmp/brief; rm /tmp/brief; mkfifo /tmp/pipe; echo x > /var/lib/docker/layer
        cp -a skel /dev/shm; rm -r skel; mkdir skel; cp -a /dev/shm/skel/.bashrc skel
        echo x > ssh/ssh_host_rsa_key.pub; echo x > /var/lib/random-seed
        mkdir /srv/moved; mv terminfo /srv/moved; echo x > /usr/lib/new; truncate -s 1T /tmp/huge
        """,
    )
    assert ramet("diff", sandbox).splitlines() == [
        "D /etc/debian_version",
        "C /etc/group",
        "C /etc/issue.net",
        "D /etc/skel/.bash_logout",
        "D /etc/skel/.profile",
        "D /etc/terminfo",
        "D /etc/terminfo/README",
        "C /opt",
        "A /srv/moved",
        "A /srv/moved/terminfo",
        "A /srv/moved/terminfo/README",
        "A /tmp/huge",
        "A /tmp/pipe",
        "A /usr/lib/new",
    ]
    named = ramet("diff", sandbox, "/lib/new", "/var/lib/docker", "../../opt", "/etc/gro")
    assert named.splitlines() == ["C /opt", "A /usr/lib/new", "A /var/lib/docker/layer"]
    assert "lacks /tmp/huge, which is over 32M" in ramet.fails("diff", sandbox, "--patch", "/tmp")
    assert "no snapshot or sandbox named 'nope'" in ramet.fails("diff", sandbox, "--since=nope")

    route = f"/ramet/v1/sandboxes/{sandbox}/diff?path=/srv&limit=2"
    first = ramet.http("GET", route)[1]
    last = ramet.http("GET", f"{route}&next_token={first['next_token']}")[1]
    assert (len(first["changes"]), first["truncated"]) == (2, True)
    assert [one["path"] for one in last["changes"]] == ["/srv/moved/terminfo/README"]
    assert (last["truncated"], last["next_token"]) == (False, None)


@pytest.mark.long
@pytest.mark.core
def test_a_patch_turns_a_sibling_into_the_sandbox_with_git_and_with_patch(ramet, sandbox, tmp_path):
    ramet.root(sandbox, BEFORE)
    writer = ramet.background(sandbox, "python3", "-Sc", WRITE_MAPPED, user="root")
    [child] = ramet.fork(sandbox)
    assert ramet("diff", child, "--since", sandbox) == ""
    ramet.root(sandbox, "echo y > /w/both; touch /w/untouched")
    ramet.root(child, AFTER)
    ramet("wait", child, writer)

    listed = ramet("diff", child, "--since", sandbox).splitlines()
    assert {"C /w/mapped", "C /w/same-size", r'A "/w/esc\033[2J\nD forged"'} < set(listed)
    assert not {"C /w/both", "C /w/untouched", "C /w"} & set(listed)

    made = ramet.run("diff", child, "--since", sandbox, "--patch")
    assert (made.returncode, "leaves out 1 of git's own" in made.stderr) == (0, True)
    before = archive_of(ramet, sandbox)
    wanted = tree_of(unpack(archive_of(ramet, child), tmp_path / "after"))
    for tool in (["git", "apply"], ["patch", "-p1", "--batch"]):
        copy = unpack(before, tmp_path / tool[0])
        assert tree_of(copy) != wanted
        subprocess.run(tool, input=made.stdout, cwd=copy, check=True)
        assert tree_of(copy) == wanted
        assert not (copy / "w/.git/config").exists()

    shown = on_terminal(ramet, "diff", child, "--since", sandbox, "--patch")
    assert b"\x1b]0;title" in made.stdout
    assert b"\x1b" not in shown
    assert rb"+x\x1b]0;title" in shown
    assert b"Binary files differ" in shown
    ramet("rm", child)


@pytest.mark.long
def test_a_write_through_a_shared_mapping_is_seen_between_paused_siblings(ramet, sandbox):
    """The page is still dirty from before the fork, so the write leaves the ctime alone."""
    ramet.root(sandbox, "mkdir /w /data; head -c 4096 /dev/zero | tee /w/mapped > /data/bound")
    in_container = (
        "unshare",
        "-m",
        "sh",
        "-c",
        'mount --bind /data/bound /w/mapped; exec "$@"',
        "",
    )
    writers = [
        ramet.background(sandbox, *before, "python3", "-Sc", WRITE_MAPPED, user="root")
        for before in ((), in_container)
    ]
    [child] = ramet.fork(sandbox)
    ramet.root(child, "touch /dev/shm/go")
    for writer in writers:
        ramet("wait", child, writer)
    for one in (sandbox, child):
        ramet("pause", one)
    assert ramet("diff", child, "--since", sandbox) == "C /data/bound\nC /w/mapped"


@pytest.mark.long
def test_stopped_sandboxes_snapshots_and_mounts_are_read_within_a_keys_quota(new_home, folder):
    admin = new_home()
    ramet = admin.new_key("team", "--max-sandboxes=2")
    (folder / "code").mkdir()
    for name in ("edited", "kept"):
        (folder / "code" / name).write_text("old\n")
        give_to_user(folder / "code" / name)
    give_to_user(folder / "code")

    first = ramet("create", "-v", f"{folder}/code:/work/code:O")
    ramet.sh(first, "echo 1 > /tmp/early; echo 1 > /tmp/kept; touch /work/code/kept")
    ramet("snapshot", "create", first, "stage")
    second = ramet("create", "--from", "stage")
    ramet.sh(second, "echo 2 > /tmp/early; echo new > /work/code/edited; sync")
    changed = "C /tmp/early\nC /work/code/edited"
    assert "--max-sandboxes" in ramet.fails("diff", second)
    assert ramet("diff", second, "--since", first) == changed
    since_image = ramet("diff", second, "--since", "base")
    assert since_image == "A /tmp/early\nA /tmp/kept\nC /work/code/edited"

    stranger = admin.new_key("other")
    own = stranger("create")
    for name in (first, "stage", "team/stage", f"team/{first}"):
        assert "no snapshot or sandbox" in stranger.fails("diff", own, "--since", name)
    stranger("rm", own)

    admin("key", "update", "team", "--max-sandboxes=4")
    ramet("pause", second)
    patch = ramet("diff", second, "--patch")
    assert [line for line in patch.splitlines() if line[0] in "+-"] == [
        *("--- a/tmp/early", "+++ b/tmp/early", "-1", "+2"),
        *("--- a/work/code/edited", "+++ b/work/code/edited", "-old", "+new"),
    ]
    assert ramet.inspect(second)["state"] == "paused"

    ramet.sh(first, "echo 3 > /tmp/early; sync")
    ramet("snapshot", "create", first, "stage", "--disk-only", "--replace")
    assert "removed or replaced; to compare it" in ramet.fails("diff", second)

    admin.kill(admin.inspect(first)["vmm_pid"])
    ramet.await_state(first, "failed")
    assert ramet("diff", first) == "A /tmp/early\nA /tmp/kept"
    assert ramet.json("key", "ls")[0]["used"]["sandboxes"] == 1


@pytest.mark.shard(3)
def test_a_diff_has_all_of_a_large_change_and_a_patch_goes_on_after_a_page(ramet, sandbox):
    script = "cd /usr; find lib -xdev | wc -l; cd /tmp; for n in a b c; do truncate -s 17M $n; done"
    count = int(ramet.root(sandbox, script))
    patch = ramet.run("diff", sandbox, "--patch", "/tmp").stdout
    assert (patch.count(b"diff --git"), patch.count(0)) == (3, 3 * 17 << 20)

    ramet.root(sandbox, "mv /usr/lib /usr/moved")
    listed = ramet("diff", sandbox, "/usr").splitlines()
    assert len(set(listed)) == len(listed) > 4096
    assert sum(line.startswith("A /usr/moved") for line in listed) == count
