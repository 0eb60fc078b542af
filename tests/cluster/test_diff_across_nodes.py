"""A diff reaches a sibling on another node, with the caller's rights and quota."""

import copy

from harness import eventually


def test_a_sibling_on_another_node_is_read_there(nodes):
    a, b, c = nodes
    owner = a.new_key("differ", "--max-sandboxes", "2")
    third = copy.copy(c)
    third.env = c.env | {"RAMET_API_KEY": owner.env["RAMET_API_KEY"]}
    parent = owner("create", "--memory=256M", "--cpus=1", "--node", a.name)
    owner.sh(parent, "echo old > /tmp/file; echo same > /tmp/kept")
    owner("fork", parent, "--node", b.name, "--name", "far")
    owner.sh("far-0", "echo new > /tmp/file; sync")

    assert third("diff", parent, "--since", "far-0", "--patch").endswith("@@\n-new\n+old")
    stranger = a.new_key("no-differ")
    own = stranger("create", "--memory=256M", "--cpus=1", "--node", a.name)
    for name in ("far-0", "differ/far-0"):
        assert "no snapshot or sandbox" in stranger.fails("diff", own, "--since", name)

    b.kill(b.inspect("differ/far-0")["vmm_pid"])
    owner.await_state("far-0", "failed")
    assert "--max-sandboxes" in third.fails("diff", parent, "--since", "far-0")
    assert c("diff", parent, "--since", "differ/far-0") == "C /tmp/file"
    eventually(lambda: not b.vmms(), "the VM that read the disk to end")
    a("rm", parent, own, "differ/far-0")
    a("key", "rm", "differ", "no-differ")
