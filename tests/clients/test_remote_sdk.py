"""E2B's SDKs on another machine: with a key of their own, over the listener's default TLS."""

import subprocess
import sys
from pathlib import Path

import pytest
from harness import serving

PYTHON = """
from e2b import Sandbox, Template, Volume

Template.build(Template().from_template("base").copy("note", "/note"), "mine")
volume = Volume.create("data")
volume.write_file("/word", "python")
box = Sandbox.create("mine", volume_mounts={"/data": volume}, metadata={"by": "python"})
box.files.write("own", " too")
print(box.commands.run("cat /note /data/word own").stdout)
"""
JAVASCRIPT = """
import { Sandbox } from "e2b";

const [info] = await Sandbox.list().nextItems();
const box = await Sandbox.connect(info.sandboxId);
console.log((await box.commands.run("cat /data/word")).stdout + (await box.files.read("own")));
await box.kill();
"""


@pytest.mark.shard(6)
def test_both_sdks_work_as_the_manual_sets_them_up(new_home, lab, folder):
    ramet = new_home()
    ramet.lab = lab
    (folder / "note").write_text("from ")
    (folder / "node_modules").symlink_to(Path(sys.prefix) / "node_modules")
    (folder / "run.py").write_text(PYTHON)
    (folder / "run.mjs").write_text(JAVASCRIPT)

    with serving(ramet, "0.0.0.0:0") as url:
        authority = folder / "api-ca.pem"
        authority.write_text((ramet.home / authority.name).read_text())
        trust = dict.fromkeys(("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS"), str(authority))
        remote = {
            "RAMET_URL": url.replace("0.0.0.0", "127.0.0.1"),
            "RAMET_API_KEY": ramet("key", "create", "team"),
        }
        variables = ramet.json("env", env=remote | trust)
        assert variables["E2B_API_URL"].startswith("https://127.0.0.1:")

        def run(program, script, more):
            command = [*lab.prefix, "env", "-C", folder, Path(sys.prefix) / "bin" / program, script]
            return subprocess.run(
                command, env=variables | more, capture_output=True, text=True, **lab.user
            )

        for program, script, expected in (
            ("python", "run.py", "from python too\n"),
            ("node", "run.mjs", "python too\n"),
        ):
            assert "certificate" in run(program, script, {}).stderr.lower()
            result = run(program, script, trust)
            assert result.stdout == expected, result.stderr
        assert [one["name"] for one in ramet.json("volume", "ls")] == ["team/data"]
