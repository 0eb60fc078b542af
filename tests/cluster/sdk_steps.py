"""Steps with E2B's SDK, each run in a node's network namespace. Prints its result as JSON."""

import json
import os
import sys
import tempfile
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from e2b import Sandbox, Template

URL = os.environ["E2B_API_URL"]
assert URL.startswith("http://127.0.0.1:")


def fetch(url, **headers):
    with urllib.request.urlopen(urllib.request.Request(url, headers=headers)) as reply:
        return reply.read().decode()


def create(template):
    sandbox = Sandbox.create(template, metadata={"made": "by the SDK"}, timeout=600)
    sandbox.commands.run("python3 -m http.server 8000", background=True).disconnect()
    return sandbox.sandbox_id


def use(sandbox_id, word):
    sandbox = Sandbox.connect(sandbox_id, timeout=600)
    data = os.urandom(3 << 20)
    sandbox.files.write("blob", data)
    assert bytes(sandbox.files.read("blob", format="bytes")) == data

    watch = sandbox.files.watch_dir(".")
    cat = sandbox.commands.run("head -n1 | tee word", background=True, stdin=True)
    sandbox.commands.send_stdin(cat.pid, f"{word}\n")
    assert cat.wait().stdout == f"{word}\n"
    assert "word" in {event.name for event in watch.get_new_events()}
    watch.stop()

    sandbox.commands.run("until (: </dev/tcp/127.0.0.1/8000) 2>/dev/null; do sleep 0.2; done")
    host = f"{sandbox.get_host(8000)}"
    signed = sandbox.download_url("word")
    with ThreadPoolExecutor(16) as pool:
        forged = [pool.submit(fetch, signed.replace("=word", "=blob")) for _ in range(12)]
        [fetched] = set(pool.map(fetch, [signed] * 4))
    assert {one.exception().code for one in forged} == {401}
    return {
        "port": fetch(f"{URL}/word", Host=host),
        "signed": fetched,
        "listed": [one.sandbox_id for one in Sandbox.list().next_items()],
        "metadata": sandbox.get_info().metadata,
        "domain": host.partition(".")[2],
    }


def pause(sandbox_id):
    return Sandbox.pause(sandbox_id)


def kill(sandbox_id):
    return Sandbox.kill(sandbox_id)


def build(name):
    """Returns the id of a second build, which comes from the cache."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "note").write_text("copied in")
        template = Template(file_context_path=folder).from_template("base").copy("note", "/note")
        builds = [Template.build(template, name, cpu_count=1, memory_mb=256) for _ in range(2)]
        return builds[1].build_id


print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
