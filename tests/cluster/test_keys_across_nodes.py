"""A key is valid on every node, and its quotas and its removal hold across them."""

import copy
import json

from clusters import API_PORT, PLAIN_HTTP
from containers import entry, tar
from harness import eventually
from tenants import at_once, signed_url


def with_key_of(client, node):
    other = copy.copy(node)
    other.env = node.env | {"RAMET_API_KEY": client.env["RAMET_API_KEY"]}
    return other


def test_a_key_has_its_own_things_and_one_quota_on_all_nodes(nodes):
    a, b, c = nodes
    first = a.new_key("team", "--max-sandboxes", "2", "--max-storage", "10M")
    team, stranger = [with_key_of(first, node) for node in nodes], c.new_key("stranger")

    def create(number):
        place = {"node": nodes[number % 3].name, "name": f"box{number}"}
        body = {"memoryMB": 256, "cpuCount": 1, "ramet": place}
        return team[(number + 1) % 3].http("POST", "/sandboxes", body)[0]

    def upload(number):
        files = tar([entry("file", bytes([number + 1]) * (3 << 20))])
        return team[number % 3].http("PUT", f"/ramet/v1/volumes/v{number}", files)[0]

    assert at_once(6, create) == [201, 201, 429, 429, 429, 429]
    assert at_once(6, upload) == [201, 201, 201, 507, 507, 507]
    one, two = team[2].json("ls")
    for client in team:
        assert client.json("key", "ls")[0]["used"]["sandboxes"] == 2
        assert client.sh(one["name"], "echo own") == client.sh(one["id"][:8], "echo own") == "own"
    for node in nodes:
        other = with_key_of(stranger, node)
        assert other.json("ls") == other.json("volume", "ls") == []
        for reference in (one["id"], one["id"][:8], one["name"], f"team/{one['name']}"):
            assert "was not found" in other.fails("rm", reference)

    # Room comes back at once, on whichever node, and a child elsewhere is the key's too.
    elsewhere = next(node for node in nodes if node.name != one["node"])
    assert "--max-sandboxes" in first.fails("fork", one["id"], "--node", elsewhere.name)
    team[1]("rm", two["name"])
    fork = {"timeout": 600, "ramet": {"node": elsewhere.name, "name": "try"}}
    child = first.http("POST", f"/sandboxes/{one['id']}/fork", fork)[1][0]["sandbox"]
    assert child["ramet"]["name"] == "try-0" and b.where("team/try-0") == elsewhere.name
    first.sh("try-0", "echo kept >note")
    signed = signed_url(child["envdAccessToken"], "/home/user/note")
    assert [node.http("GET", signed)[1] for node in nodes] == [b"kept\n"] * 3

    with team[2].start("exec", one["id"], "--shell", "echo ready; sleep 999") as command:
        assert command.stdout.readline() == b"ready\n"
        b("key", "rm", "team", "stranger")
        assert all("removed" in client.fails("ls") for client in team)
        assert all(node.http("GET", signed)[0] == 401 for node in nodes)
        assert command.wait() == 125
    eventually(lambda: {box["state"] for box in c.json("ls")} == {"paused"}, "the pauses")
    a("volume", "rm", *(volume["name"] for volume in a.json("volume", "ls")))


def test_one_authority_vouches_for_every_node(nodes):
    a, b, _ = nodes
    try:
        for node in (a, b):
            node("shutdown")
            node.configure((node.home / "config.ini").read_text().replace(PLAIN_HTTP, ""))("ls")
        remote = {
            "RAMET_URL": f"https://{b.lab.address}:{API_PORT}",
            "RAMET_API_KEY": (b.home / "api-key").read_text().strip(),
        }
        assert a.json("ls", env=remote | {"SSL_CERT_FILE": str(a.home / "api-ca.pem")}) == []
        assert "api-ca.pem" in a.fails("ls", env=remote)
    finally:
        for node in (a, b):
            node("shutdown")
            node.set_up()("node", "ls")


def test_a_link_signs_in_once_and_its_session_holds_on_all_nodes(nodes, site):
    a = nodes[0]
    viewer = a.new_key("viewer")

    def ask(number, method, path, secret):
        """As through a load balancer, whose name the client uses for every node."""
        url = f"http://{nodes[number % 3].lab.address}:{API_PORT}{path}"
        return site.curl("-X", method, "-HHost: ramet.test", f"-Hx-api-key: {secret}", url)

    link = json.loads(ask(0, "POST", "/ramet/v1/ui/links", viewer.env["RAMET_API_KEY"])[1])
    invitation, session = link["path"].partition("#")[2], "/ramet/v1/ui/session"
    answers = at_once(6, lambda number: ask(number, "POST", session, invitation))
    assert [status for status, _ in answers] == [201] + [401] * 5
    token = json.loads(answers[0][1])["token"]

    hers, other = viewer.create(), a.create()
    for number in range(3):
        assert ask(number, "GET", f"/sandboxes/{hers}", token)[0] == 200
        assert ask(number, "GET", f"/sandboxes/{other}", token)[0] == 404
    assert ask(1, "DELETE", session, token)[0] == 204
    assert {ask(number, "GET", f"/sandboxes/{hers}", token)[0] for number in range(3)} == {401}
    a("key", "rm", "viewer")
