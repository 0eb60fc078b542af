"""cp, --copy-in and --copy-out. Docker's rules and hostile archives are in tests/unit."""

import os
import stat
import subprocess

import pytest
from harness import give_to_user


def describe(root):
    def entry(path):
        status = path.lstat()
        content = os.readlink(path) if path.is_symlink() else path.is_file() and path.read_bytes()
        return status.st_mode, int(status.st_mtime), path.is_file() and status.st_nlink, content

    return {path.relative_to(root): entry(path) for path in root.rglob("*")}


def test_a_tree_goes_in_and_comes_back_the_same(ramet, sandbox, folder):
    tree = folder / "tree"
    deep = tree / ("long" * 50) / os.fsdecode(b"not \xff utf-8 & %2F\n")
    deep.mkdir(parents=True)
    (deep / "data").write_bytes(bytes(range(256)) * 4000)
    (tree / "script").write_text("#!/bin/sh\necho ran\n")
    (tree / "script").chmod(0o751)
    (tree / "empty").touch(0o400)
    (tree / "link").symlink_to("/etc/passwd")
    os.link(tree / "script", tree / "twin")
    os.utime(tree / "empty", (0, 1234567))
    give_to_user(folder)

    ramet("cp", tree, f"{sandbox}:in & out")
    assert ramet.sh(sandbox, "cd 'in & out'; ./script; stat -c %U:%G . empty link") == (
        "ran\nuser:user\nuser:user\nuser:user"
    )
    ramet("cp", f"{sandbox}:~/in & out", folder / "back")
    assert describe(folder / "back") == describe(tree)


def test_another_owner_and_missing_parents(ramet, sandbox, folder):
    (folder / "key").write_text("secret")
    give_to_user(folder)
    inside, back = f"{sandbox}:/new/place/key", folder / "a/b/key"
    ramet("cp", "--parents", "--user", "root", folder / "key", inside)
    assert ramet.sh(sandbox, "stat -c %U /new /new/place/key").split() == ["root", "root"]
    ramet("cp", "--parents", inside, back)
    assert back.read_text() == "secret"


def test_errors_name_the_path_and_keep_the_old_file(ramet, sandbox, folder):
    kept = folder / "kept"
    kept.write_text("old")
    give_to_user(folder)
    assert "/absent: No such file" in ramet.fails("cp", f"{sandbox}:/absent", kept)
    assert "a folder onto the file" in ramet.fails("cp", f"{sandbox}:/etc/apt", kept)
    assert kept.read_text() == "old"
    assert "absent: No such file" in ramet.fails("cp", folder / "absent", f"{sandbox}:/tmp")
    assert "/no/where/: No such file" in ramet.fails("cp", kept, f"{sandbox}:/no/where/x")
    assert "exactly one of SRC and DST" in ramet.fails("cp", kept, kept, status=2)


def test_a_guest_cannot_plant_set_id_files_or_write_through_its_links(ramet, sandbox, folder):
    (folder / "outside").mkdir()
    give_to_user(folder)
    ramet.sh(sandbox, f"mkdir a b b/x; ln -s {folder}/outside a/x; touch b/x/f a/s; chmod 6755 a/s")
    ramet("cp", f"{sandbox}:a/.", folder / "out")
    assert stat.S_IMODE((folder / "out/s").stat().st_mode) == 0o755
    assert "file or link x" in ramet.fails("cp", f"{sandbox}:b/.", folder / "out")
    assert "is a link" in ramet.fails("cp", f"{sandbox}:b/x/f", folder / "out/x")
    assert list((folder / "outside").iterdir()) == []
    ramet("cp", f"{sandbox}:b/x/f", f"{folder}/out/x/")
    assert (folder / "outside/f").exists()


def test_run_copies_in_and_out_even_after_a_failure(ramet, folder):
    (folder / "input").write_text("abc")
    give_to_user(folder)
    copies = ("--copy-in", "input:/work/deep/input", "--copy-out", "/work/deep/result:new/result")
    script = "tr a-z A-Z </work/deep/input >/work/deep/result; exit 9"
    assert ramet.run("run", *copies, "--shell", script, cwd=folder).returncode == 9
    assert (folder / "new/result").read_text() == "ABC"
    assert "/absent" in ramet.fails("run", "--copy-out", "/absent:x", "--", "true", status=125)


@pytest.mark.shard(1)
def test_the_base_image_has_working_tools(ramet, folder):
    wheel = folder / "wheel"
    files = {
        "greet.py": "def main():\n    print('hello from pip')\n",
        "greet-1.dist-info/METADATA": "Metadata-Version: 2.1\nName: greet\nVersion: 1\n",
        "greet-1.dist-info/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        "greet-1.dist-info/entry_points.txt": "[console_scripts]\ngreet = greet:main\n",
        "greet-1.dist-info/RECORD": "",
    }
    (wheel / "greet-1.dist-info").mkdir(parents=True)
    for name, text in files.items():
        (wheel / name).write_text(text)
    name = "greet-1-py3-none-any.whl"
    subprocess.run(
        ["/usr/bin/python3", "-m", "zipfile", "-c", f"../{name}", *os.listdir(wheel)],
        cwd=wheel,
        check=True,
    )
    give_to_user(folder)

    script = f"""pip install -q --no-index {name}; greet; sudo -n id -un
        git init -q repo; ls -A repo; curl -s file:///etc/debian_version | cut -d. -f1"""
    result = ramet.run("run", "--copy-in", f"{folder / name}:{name}", "--", "bash", "-ec", script)
    assert result.stdout.decode().splitlines() == ["hello from pip", "root", ".git", "12"]
    assert [line for line in result.stderr.splitlines() if "emulated" not in line] == []
