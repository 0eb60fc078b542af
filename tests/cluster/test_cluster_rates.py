"""Rate limits on the other nodes of a cluster."""

import re

import pytest

PROBE = "dd if=/dev/zero of=probe bs=4K count=62 oflag=direct 2>&1"


@pytest.mark.shard(7)
def test_a_limit_goes_with_a_child_to_another_node(nodes):
    a = nodes[0]
    parent = a.create("--disk-iops", "20", "--network-rate", "1M")
    [child] = a.json("fork", parent, "--node", "b")
    assert (child["node"], child["network_bytes_per_second"]) == ("b", 1 << 20)
    # No VMM lets more than 40 of these operations pass at once.
    assert float(re.search(r"copied, (\S+) s", a.sh(child["id"], PROBE))[1]) >= 1
