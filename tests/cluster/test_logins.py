"""Credentials for S3 and etcd, and S3's habits. AWS is a mock on the loopback of a node's host."""

import json
import subprocess
import sys
import time
from pathlib import Path

import pytest
from clusters import BUCKET, ETCD, HUB, Server, program
from harness import eventually, give_to_user

PORT = 9000
MOCK = f"http://127.0.0.1:{PORT}"
STATIC = {"AWS_ACCESS_KEY_ID": "STATIC", "AWS_SECRET_ACCESS_KEY": "static/secret+"}


@pytest.fixture(scope="module")
def mocked(new_node, site):
    node = new_node("aws").set_up()
    node.env = {name: value for name, value in node.env.items() if not name.startswith("AWS_")}
    # No daemon starts in this home before both of these lead to the mock.
    node.env |= {"AWS_EC2_METADATA_SERVICE_ENDPOINT": MOCK, "AWS_ENDPOINT_URL_STS": f"{MOCK}/sts"}

    def control(**changes):
        argv = [*node.lab.own, "curl", "-s", "--noproxy", "*", "-d", json.dumps(changes)]
        done = subprocess.run([*argv, f"{MOCK}/control"], capture_output=True, check=False)
        return done.returncode == 0 and json.loads(done.stdout)

    argv = [*node.lab.own, sys.executable, Path(__file__).with_name("mock_aws.py"), str(PORT)]
    server = Server(argv, site.folder / "aws.log", control)
    server.start()
    node.control = control
    yield node
    server.stop()


@pytest.fixture
def aws(mocked):
    usual = mocked.env

    def use(more="", url=f"{MOCK}/bucket/own", **variables):
        mocked.stop()
        mocked.env = usual | {name: str(value) for name, value in variables.items()}
        mocked.control(log=[])
        return mocked.configure(f"[cluster]\nname = aws\netcd = {ETCD}\ns3 = {url}\n{more}")

    yield use
    mocked.stop()
    mocked.env = usual
    mocked.control(life=3600, faults=[])


def signers_of_gc(node):
    node("node", "ls")
    node.control(log=[])
    node("gc")
    return set(node.control()["log"])


def test_profiles_give_keys_and_roles(aws, folder):
    (folder / ".aws").mkdir()
    credentials = folder / ".aws/credentials"
    credentials.write_text("[default]\naws_access_key_id=STATIC\naws_secret_access_key=wrong\n")
    (folder / "token").write_text("first\n")
    (folder / ".aws/config").write_text(
        "[profile chained]\nrole_arn = arn:aws:iam::1:role/CHAINED\nsource_profile = web\n"
        "[profile web]\nrole_arn = arn:aws:iam::1:role/WEB\nweb_identity_token_file = ~/token\n"
        "[profile circle]\nrole_arn = arn:aws:iam::1:role/NONE\nsource_profile = circle\n"
        "[profile sso]\nsso_session = company\n"
    )
    give_to_user(folder)
    assert "HTTP 403 SignatureDoesNotMatch" in aws(HOME=folder).fails("ls")
    credentials.write_text(credentials.read_text().replace("wrong", "static/secret+"))
    assert signers_of_gc(node := aws(HOME=folder)) == {"STATIC"}

    # The file is read again once S3 refuses the key.
    credentials.write_text("[default]\naws_access_key_id=OTHER\naws_secret_access_key=other\n")
    node.control(faults=[[403, "InvalidAccessKeyId"]])
    assert signers_of_gc(node) == {"STATIC", "OTHER"}

    [signer] = signers_of_gc(aws(HOME=folder, AWS_PROFILE="chained"))
    assert signer.startswith("CHAINED")
    assert signers_of_gc(aws(HOME=folder, AWS_PROFILE="chained", **STATIC)) == {"STATIC"}
    for name, cause in (("circle", "circle"), ("sso", "not supported"), ("lost", "is in neither")):
        assert cause in aws(HOME=folder, AWS_PROFILE=name).fails("ls")


def check_renewal(node, kind):
    """The credentials live 3 to 4 s, and are replaced with no request refused."""
    node("gc")
    eventually(lambda: node("gc") and len(set(node.control()["log"]) - {"metadata"}) > 1, "renewal")
    assert all(one.startswith((kind, "metadata")) for one in node.control()["log"])


def test_a_web_identity_is_renewed_with_the_latest_token(aws, folder):
    token = folder / "token"
    token.write_text("stale")
    give_to_user(folder)
    node = aws(AWS_WEB_IDENTITY_TOKEN_FILE=token, AWS_ROLE_ARN="arn:aws:iam::1:role/WEB")
    assert "InvalidIdentityToken" in node.fails("ls")
    token.write_text("first")
    node.control(life=4)
    node("ls")
    token.write_text("sec+ond")
    node.control(web_token="sec+ond")
    check_renewal(node, "WEB")
    node.control(web_token="first")


def test_the_instance_role_is_used_only_when_a_setting_asks(aws):
    node = aws()
    assert "s3_instance_role = true" in node.fails("ls")
    assert node.control()["log"] == []

    node = aws("s3_instance_role = true\n")
    node.control(life=4)
    check_renewal(node, "INSTANCE")
    assert "metadata" in node.control()["log"]


def test_requests_are_retried_as_by_the_sdks(aws):
    node = aws(**STATIC)
    node("ls")
    transient = [[400, "RequestTimeout"], [500, "InternalError"], [502, ""]]
    node.control(faults=[*[[503, "SlowDown"]] * 3, *transient], requests=[])
    node("gc")
    # The waits are random, up to 1, 2 and 4 s. Their sum is this small once in 50,000 runs.
    times = [when for when, _ in node.control()["requests"]]
    assert times[3] - times[0] > 0.1
    node.control(faults=[[400, "RequestTimeout"]] * 6)
    assert "HTTP 400 RequestTimeout" in node.fails("gc")
    assert len(node.control()["faults"]) == 1
    node.control(faults=[[400, "InvalidRequest"]] * 2)
    assert "HTTP 400 InvalidRequest" in node.fails("gc")
    assert len(node.control()["faults"]) == 1


def test_a_virtual_host_is_listed_in_pages_whose_tokens_have_a_plus(aws):
    url = f"http://bucket.localhost:{PORT}/own"
    assert "set s3_virtual_host" in aws(url=url, **STATIC).fails("gc")
    node = aws("s3_virtual_host = true\n", url, NO_PROXY="*", **STATIC)
    foreign = {f"own/packs/{name}" for name in ("0+", "0+0", "3+", "3+1", "3+2")}
    garbage = {f"own/packs/{digit * 64}" for digit in "0123456"}
    node.control(objects=dict.fromkeys(foreign | garbage, "x"))
    assert node.json("gc")["s3_freed_bytes"] == len(garbage)
    assert set(node.control()["objects"]) == foreign | {"own/cluster"}


def test_a_missing_record_is_not_asked_for_by_its_digest(aws):
    node = aws(**STATIC)
    node("volume", "create", "lost")
    digest = node.http("GET", "/volumes/lost")[1]["ramet"]["digest"]
    node("gc", "--cache")
    node.control(faults=[[404, "NoSuchKey"]] * 3, requests=[])
    assert node.fetch_volume("lost") == 422
    paths = [path for _, path in node.control(faults=[])["requests"]]
    assert "/images/" in paths[0]
    assert not any(digest in path for path in paths)
    node("volume", "rm", "lost")
    node("gc")


def test_a_node_logs_in_to_etcd_again_when_its_token_has_expired(new_node, site, folder):
    url, secure, password = f"http://{HUB}:2779", f"https://{HUB}:2781", folder / "password"
    certificate, key = folder / "certificate", folder / "key"
    argv = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=ramet"]
    argv += ["-addext", f"subjectAltName=IP:{HUB}", "-out", certificate, "-keyout", key]
    subprocess.run(argv, check=True)
    (folder / "jwt").write_text("signs the tokens")
    argv = [program("etcd"), f"--data-dir={folder}/data", "--bcrypt-cost=4"]
    argv += ["--listen-peer-urls=http://127.0.0.1:2780", f"--listen-client-urls={url},{secure}"]
    argv += [f"--advertise-client-urls={url}", f"--cert-file={certificate}", f"--key-file={key}"]
    argv += ["--client-cert-auth", f"--trusted-ca-file={certificate}"]
    argv += [f"--auth-token=jwt,priv-key={folder}/jwt,sign-method=HS256,ttl=2s"]
    password.write_text("wrong")
    give_to_user(folder)
    etcd = site.serve("etcd-users", argv, lambda: b"true" in site.curl(f"{url}/health")[1])
    for command in (
        'user add ramet:pass"word',
        "role add ramet",
        "role grant-permission ramet --prefix readwrite /ramet/default/",
        "user grant-role ramet ramet",
        "user add root:root",
        "auth enable",
    ):
        site.etcdctl(*command.split(), url=url)

    def logins():
        metrics = site.curl(f"{url}/metrics")[1].decode()
        line = next(one for one in metrics.splitlines() if 'OK",grpc_method="Authenticate' in one)
        return int(line.split()[-1])

    node = new_node("user").set_up()
    settings = f"[cluster]\netcd = {url}\ns3 = {BUCKET}/users\nnode = user\n"
    assert "check etcd_user" in node.configure(settings).fails("ls")
    settings += f"etcd_user = ramet\netcd_password_file = {password}\n"
    assert "invalid user ID or password" in node.configure(settings).fails("ls")
    password.write_text('\ufeffpass"word\r\n')
    assert "readwrite on the prefix" in node.configure(f"{settings}name = other").fails("ls")
    named = f"etcd_ca_file = {certificate}\netcd_certificate = {certificate}\netcd_key = {key}\n"
    assert "400: CommonName" in node.configure(settings.replace(url, secure) + named).fails("ls")
    node.configure(settings)("gc")
    before = logins()
    time.sleep(3)
    assert node.names() == ["user"]
    assert logins() > before

    (node.home / "cluster-key").write_text("n" * 32)
    assert node.json("node", "rekey")["key_changed"]
    node.stop()
    etcd.stop()
