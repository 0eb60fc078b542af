"""A command loads only the shared libraries that it needs."""

import re

from harness import serving

ALWAYS = {"ld-linux-x86-64", "libc", "libm", "libglib-2.0", "libpcre2-8", "libjansson"}
# Sanitizers need these, and GLib may need libatomic.
TOOLCHAIN = {"libasan", "libubsan", "libstdc++", "libgcc_s", "libatomic"}


def loaded_by(ramet, *arguments, env=None):
    """The libraries that the dynamic linker initialized, beyond those of every command."""
    result = ramet.run(*arguments, env={"LD_DEBUG": "files"} | (env or {}))
    assert result.returncode == 0, result.stderr
    names = set(re.findall(r"calling init: \S*/(\S+)\.so", result.stderr))
    assert "libjansson" in names
    return names - ALWAYS - TOOLCHAIN


def without(folder, library):
    """An environment in which the dynamic linker finds an empty file for this library."""
    (folder / library).touch()
    return {"LD_LIBRARY_PATH": str(folder)}


def test_exec_fork_run_and_rm_load_no_more_than_glib_and_jansson(ramet, sandbox):
    assert loaded_by(ramet, "exec", sandbox, "--", "true") == set()
    assert loaded_by(ramet, "fork", sandbox, "--name", "light") == set()
    assert loaded_by(ramet, "rm", "light-0") == set()
    assert loaded_by(ramet, "run", "--", "true") == set()

    control = loaded_by(ramet, "cp", "/etc/passwd", f"{sandbox}:copy")
    assert "libarchive" in control and "libssh" not in control


def test_only_a_url_needs_libcurl_and_its_absence_is_explained(new_home, folder):
    ramet = new_home(empty=True)
    with serving(ramet, "127.0.0.1:0") as url:
        remote = {"RAMET_URL": url, "RAMET_API_KEY": (ramet.home / "api-key").read_text().strip()}
        [curl] = (name for name in loaded_by(ramet, "ls", env=remote) if "curl" in name)
        broken = without(folder, f"{curl}.so.4")
        assert ramet.json("ls", env=broken) == []
        message = ramet.fails("ls", env=remote | broken, status=125)
        assert f"cannot load {curl}.so.4" in message and "install the package" in message


def test_a_daemon_that_lacks_a_library_does_not_start(new_home, folder):
    """An idle daemon makes no call into libarchive."""
    ramet = new_home(empty=True)
    assert "cannot load libarchive" in ramet.fails("ls", env=without(folder, "libarchive.so.13"))
    assert ramet.daemon_pid() is None
    assert ramet.json("ls") == []
