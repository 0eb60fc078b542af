"""Layers and volumes that the nodes share."""

import os

from containers import Layout, busybox, entry
from sealed import Key

MIB = 1 << 20


def test_a_layer_is_in_the_bucket_once_and_stays_while_an_image_has_it(nodes, site, folder):
    a, b, c = nodes
    layout = Layout(folder / "layout")
    shared = [*busybox(), entry("data", os.urandom(4 * MIB))]
    for name in ("one", "two"):
        layout.add(name, shared, [entry("own", name.encode())])

    def added_by(node, name):
        before = site.stored("packs")
        node("image", "import", f"{layout.path}:{name}", "--name", name)
        return sum(len(site.s3("GET", f"/packs/{key}")[1]) for key in site.stored("packs") - before)

    a("gc", "--cache")
    before = site.stored("images")
    assert added_by(a, "one") > 4 * MIB
    assert added_by(b, "two") < MIB
    a("image", "rm", "one")
    a("gc")
    script = "cat /own; wc -c </data"
    assert c("run", "--from", "two", "--node", "c", "--", "sh", "-c", script) == f"two{4 * MIB}"
    a("image", "rm", "two")
    for node in nodes:
        node("gc", "--cache")
    assert site.stored("images") <= before


def test_a_volume_has_one_writer_and_follows_it_between_nodes(nodes, site):
    a, b, c = nodes
    a("volume", "create", "work")
    writer = b.create("-v", "work:/v")
    b.sh(writer, "echo first >/v/note")
    assert f"written by sandbox {writer}" in a.fails("create", "--node", "a", "-v", "work:/v")
    assert f"in use by sandbox {writer}" in c.fails("volume", "rm", "work")

    token = {"authorization": f"Bearer {c.http('GET', '/volumes/work')[1]['token']}"}
    assert c.http("GET", "/volumecontent/work/file?path=/note", None, token)[1] == b"first\n"

    b.sh(writer, "echo second >>/v/note")
    b("pause", writer)
    for node in nodes:
        node("gc")
    a("resume", writer, "--node", "a")
    a.sh(writer, "echo third >>/v/note")
    before = site.stored("images")
    a("pause", writer)
    a("node", "drain")  # so that no node owns it
    assert c.http("GET", "/volumecontent/work/file?path=/note", None, token)[1].endswith(b"third\n")
    a("node", "drain", "--undo")
    c("rm", writer)

    # A copy that has been damaged in the bucket is refused.
    read = ("run", "--memory", "256M", "-v", "work:/v:ro", "--", "cat", "/v/note")
    newest = [f"/images/{name}" for name in site.stored("images") - before]
    key = Key(site, site.key)

    def has_it(node):
        names = (path.name for path in (node.home / "images").iterdir())
        return newest[0] in {f"/{key.path('images', name)}" for name in names}

    other = next(node for node in nodes if not has_it(node))
    whole = site.s3("GET", newest[0])[1]
    site.s3("PUT", newest[0], bytes([whole[0] ^ 1]) + whole[1:])
    assert "is damaged" in other.fails(read[0], "--node", other.name, *read[1:], status=125)
    site.s3("PUT", newest[0], whole)
    assert other(read[0], "--node", other.name, *read[1:]) == "first\nsecond\nthird"
    a("volume", "rm", "work")
