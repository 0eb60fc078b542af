"""A pytest plugin that decides which tests run, and in which order.

A test with no `shard` marker runs in every CI run. A test with one runs when CI picks its shard.
"""

import pytest
from harness import EMULATED, VMM

SHARDS = (1, 2, 3, 4, 5, 6, 7, 8)

# The tests of reseal, integrity, crashes, eviction, admission, keys, export and upgrades.
NEVER_SHARDED = {
    "cluster/test_failures.py",
    "cluster/test_keys_across_nodes.py",
    "cluster/test_last_release.py",
    "e2e/test_audit.py::test_audit_fails_when_a_step_is_withheld",
    "e2e/test_capacity.py",
    "e2e/test_crashes.py",
    "e2e/test_eviction.py",
    "e2e/test_expiry.py",
    "e2e/test_failures.py::test_a_reseal_that_fails_or_hangs_destroys_only_that_child",
    "e2e/test_hooks.py",
    "e2e/test_identity.py",
    "e2e/test_init.py",
    "e2e/test_integrity.py",
    "e2e/test_kernels.py",
    "e2e/test_key_routes.py",
    "e2e/test_keys.py",
    "e2e/test_layers.py",
    "e2e/test_memory.py",
    "e2e/test_randomness.py",
    "e2e/test_recovery.py",
    "e2e/test_report.py",
    "e2e/test_rollback.py::test_a_daemon_killed_at_each_step_leaves_the_old_state_or_the_new",
    "e2e/test_stored_first.py",
    "e2e/test_transfer.py",
    "e2e/test_upgrade.py",
    "e2e/test_volumes.py",
}

# Each marker, and whether a test that has it can run on this host.
MARKERS = {
    "long: left out of `make test`, and in every CI run": True,
    "shard(number): left out of `make test`, and in the CI runs that pick this shard": True,
    "alone: no other test runs beside it": True,
    "core(shard=None): CI also runs it on KVM, always or with that shard": True,
    "qemu: about QEMU, or with faulty_qemu.py in its place": VMM == "qemu",
    "firecracker: needs a real Firecracker": VMM == "firecracker",
    "emulated_host: changes the host as root": EMULATED,
    "native: needs apt or a host of ordinary speed": not EMULATED,
}


def in_shard(number, *values, **options):
    """One case of a parametrized test, in this shard."""
    return pytest.param(*values, marks=pytest.mark.shard(number), **options)


def pytest_addoption(parser):
    parser.addoption(
        "--shard", type=int, choices=SHARDS, help="leave out the tests of the other shards"
    )


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def shard_of(item):
    """Returns the test's shard, or None if it has none."""
    given = [marker.args for marker in item.iter_markers("shard")]
    if not given:
        return None
    if given not in [[(number,)] for number in SHARDS]:
        raise pytest.UsageError(f"{item.nodeid} must be in exactly one of the shards {SHARDS}")
    file = f"{item.path.parent.name}/{item.path.name}"
    if NEVER_SHARDED & {file, f"{file}::{item.originalname}"}:
        raise pytest.UsageError(f"{item.nodeid} is a safety test, so it cannot be in a shard")
    return given[0][0]


def is_chosen(item, chosen):
    core = item.get_closest_marker("core")
    on_kvm = core.kwargs.get("shard") if core and EMULATED else None
    return {shard_of(item), on_kvm} <= {None, chosen} or chosen is None


def can_run(item):
    markers = {marker.name for marker in item.iter_markers()}
    markers |= {"qemu"} if "faults" in item.fixturenames else set()
    markers |= {"native"} if "old_deb" in item.fixturenames else set()
    return not any(marker.partition(":")[0] in markers for marker in MARKERS if not MARKERS[marker])


def rank(item):
    """Groups are long, so they go first. Tests that run alone go last, where few others wait."""
    if item.get_closest_marker("alone"):
        return 2
    return 0 if item.get_closest_marker("xdist_group") else 1


@pytest.hookimpl(tryfirst=True)  # before xdist reads the groups
def pytest_collection_modifyitems(config, items):
    chosen = config.getoption("shard")
    kept, dropped = [], []
    for item in items:
        (kept if is_chosen(item, chosen) and can_run(item) else dropped).append(item)
        if item.get_closest_marker("alone"):
            item.add_marker(pytest.mark.xdist_group("alone"))
    config.hook.pytest_deselected(items=dropped)
    items[:] = sorted(kept, key=rank)
