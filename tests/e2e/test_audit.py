"""`ramet audit` on an image. test_report.py has `audit --sandbox`."""

import packages
import pytest
from protocol import OP_BOOT_ID

SYSTEM = [
    "getrandom",
    "/dev/urandom",
    "kernel UUID",
    "ASLR of a new process",
    "boot_id",
    "machine-id",
    "hostname",
    "SSH host key",
    "access token",
]
NEW = ["new Python: random", "new Python: os.urandom", "new Python: ssl.RAND_bytes"]
RUNNING_IN_BASE = [
    "running Python: random",
    "running Python: Random()",
    "running Python: tempfile names",
    "running OpenSSL: RAND_bytes",
    "running Python under sudo: random",
    "running OpenSSL under sudo: RAND_bytes",
    "running Python under env -i: random",
    "running OpenSSL under env -i: RAND_bytes",
    "running python -I: random",
    "running Python with PYTHONPATH: random",
    "running GnuTLS: gnutls_rnd",
    "running libgcrypt: gcry_create_nonce",
    "running SQLite: random()",
    "running bash: $RANDOM",
]
SHARED = ["running Perl: rand", "hash seed of a running Python", "ASLR of a running process"]

# Debian's Node is too old for randomUUIDv7.
RUNNING_IN_PACKAGE = {
    "python3-cryptography": [
        "running cryptography: X25519 key",
        "running cryptography under sudo: X25519 key",
    ],
    "libnss3": ["running NSS: PK11_GenerateRandom"],
    "python3-numpy": ["running NumPy: global generator", "running NumPy: default_rng()"],
    "python3-torch": ["running PyTorch: rand"],
    "nodejs": [
        f"running Node: {name}"
        for name in ("Math.random", "randomUUID", "randomInt", "randomBytes", "Web Crypto")
    ],
    "openjdk-17-jre-headless": [
        "running Java: SecureRandom",
        "running Java with egd: SecureRandom",
    ],
    "ruby": ["running Ruby: rand"],
}


def passing_rows(ramet, children, *options):
    """Checks each row against its controls, and returns the sources."""
    report = ramet.json("audit", "-n", str(children), *options)
    assert [row for row in report["rows"] if "REPEATS" in (row["note"] or "")] == []
    assert (report["ok"], report["children"]) == (True, children)
    for row in report["rows"]:
        if row["source"] in SHARED + RUNNING_IN_PACKAGE["ruby"]:
            assert (row["promised"], row["distinct"], row["note"]) == (False, 1, "not promised")
            continue
        assert (row["promised"], row["distinct"]) == (True, children), row
        assert ("did not repeat" in (row["note"] or "")) == (row["control_distinct"] == children)
        if row["source"] not in NEW:
            assert 1 <= row["control_distinct"] < children, row
    assert ramet("ls", "-q") == ""
    return [row["source"] for row in report["rows"]]


@pytest.mark.alone
def test_audit_passes_and_its_controls_repeat(ramet):
    assert passing_rows(ramet, 4) == SYSTEM + NEW + RUNNING_IN_BASE + SHARED


@pytest.mark.shard(7)
@pytest.mark.native
@pytest.mark.alone
def test_audit_has_rows_for_each_runtime_of_the_image(module_home):
    packages.install(module_home, "runtimes", list(RUNNING_IN_PACKAGE))
    more = [source for sources in RUNNING_IN_PACKAGE.values() for source in sources]
    rows = passing_rows(module_home, 3, "--from", "runtimes")
    assert sorted(rows) == sorted(SYSTEM + NEW + RUNNING_IN_BASE + SHARED + more)


@pytest.mark.long
def test_audit_fails_when_a_step_is_withheld(faulty, faults):
    faults.plan(agents=[None] + [{"op": OP_BOOT_ID, "action": "skip"}] * 2)
    result = faulty.run("audit", "-n", "2")
    lines = result.stdout.decode().splitlines()
    assert result.returncode == 1
    assert [line.split()[0] for line in lines if "REPEATS" in line] == ["boot_id"]
    assert lines[-1].startswith("FAIL")
