"""All nodes end a guest's TLS under one authority, and header rules follow their sandbox."""

import json

import pytest

TOKEN = "t0ken-0f-the-cl1ent-77c2"

# The policy denies the host, so only a node that has the rule, and that the guest trusts, says 403.
ASK = """curl -s -o /dev/null -w '%{http_code}\\n' --connect-to ::ramet.internal: https://site.test
    cat /run/ramet/tls/authority.pem"""


@pytest.mark.long
def test_a_guest_trusts_one_authority_on_every_node(nodes):
    a, b, c = nodes
    parent = a.create("--network", "none")
    rules = {"site.test": [{"transform": {"headers": {"Authorization": TOKEN}}}]}
    body = {"allow_internet_access": False, "rules": rules}
    assert b.http("PUT", f"/sandboxes/{parent}/network", body)[0] == 204
    answer = a.sh(parent, ASK)
    assert answer.startswith("403\n-----BEGIN CERTIFICATE")

    [child] = b.json("fork", parent, "--node", "c")
    assert (child["node"], c.sh(child["id"], ASK)) == ("c", answer)
    listed = json.dumps(b.json("ls"))
    assert "<hidden>" in listed
    assert TOKEN not in listed
