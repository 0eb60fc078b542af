"""The Helm chart, against helm, a real kube-apiserver, and the daemon that it configures."""

import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml
from clusters import BUCKET, ETCD, HUB, program
from harness import USER, give_to_user

CHART = Path(__file__).parent.parent.parent / "packaging/helm/ramet"
API_KEY = "e2b_" + "c" * 40
VALUES = {
    "image": {"repository": "example.test/ramet"},
    "etcd": {"urls": [f"http://{HUB}:1", ETCD]},
    "s3": {"url": BUCKET},
    "kvmGroup": 104,
    "secrets": {
        "clusterKey": "k" * 32,
        "apiKey": API_KEY,
        "accessKeyId": "a",
        "secretAccessKey": "b",
    },
    "config": "[pool]\nready = 0\n",
}
EVERY_OPTION = VALUES | {
    "image": {"repository": "example.test/ramet", "tag": 2, "pullSecrets": ["login"]},
    "etcd": {"urls": ["https://etcd.example.test:2379"], "tlsSecret": "etcd", "user": "ramet"},
    "s3": {"url": BUCKET, "credentials": "profile", "profileSecret": "aws", "region": "eu-west-1"},
    "secrets": {"existing": "mine"},
    "service": {"type": "NodePort", "tlsSecret": "front"},
    "resources": {"limits": {"memory": "64Gi"}},
    "nodeSelector": {"kvm": "true"},
    "tolerations": [{"key": "sandboxes", "operator": "Exists"}],
}
ON_EKS = VALUES | {
    "s3": {"url": "https://bucket.example.test", "virtualHost": True, "credentials": "webIdentity"},
    "serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "arn:aws:iam::1:role/ramet"}},
    "secrets": {"clusterKey": "k" * 32, "apiKey": API_KEY},
    "service": {"tlsProxy": True},
    "apparmor": {"loadProfile": False},
}


def run(*argv, text):
    return subprocess.run(argv, input=text, capture_output=True, text=True, check=False)


def helm(*arguments, values=VALUES):
    return run(program("helm"), *arguments, CHART, "--values", "-", text=json.dumps(values))


def render(values=VALUES):
    """The chart's parts by their kinds, and the pod."""
    text = helm("template", "test", values=values).stdout
    parts = {part["kind"]: part for part in yaml.safe_load_all(text)}
    return parts, parts["DaemonSet"]["spec"]["template"]["spec"]


@pytest.fixture(scope="module")
def kubectl(site, etcd):
    folder = site.folder
    subprocess.run(["openssl", "genrsa", "-out", folder / "sa.key", "2048"], check=True)
    (folder / "tokens").write_text("letmein,admin,1,system:masters\n")
    argv = [program("kube-apiserver"), f"--etcd-servers={ETCD}", f"--cert-dir={folder}"]
    argv += [f"--advertise-address={HUB}", f"--token-auth-file={folder}/tokens"]
    argv += [f"--service-account-{kind}-file={folder}/sa.key" for kind in ("key", "signing-key")]
    argv += ["--service-account-issuer=https://example.test", "--allow-privileged"]
    argv += ["--service-cluster-ip-range=10.99.0.0/24"]
    url = "https://127.0.0.1:6443"

    def is_up():
        login = ("-k", "-H", "Authorization: Bearer letmein")
        paths = ("livez", "api/v1/namespaces/default/services/kubernetes")
        return all(site.curl(*login, f"{url}/{path}")[0] == 200 for path in paths)

    server = site.serve("kube-apiserver", argv, is_up)
    client = [*site.hub.own, program("kubectl"), f"--server={url}", "--token=letmein"]
    client += ["--insecure-skip-tls-verify", "--kubeconfig=/dev/null", f"--cache-dir={folder}/kube"]
    yield lambda *arguments, text: run(*client, *arguments, text=text)
    server.stop()


def test_the_chart_passes_lint_and_a_dry_run_on_the_server(kubectl):
    def dry_run(text):
        return kubectl("create", "--dry-run=server", "--validate=strict", "-f", "-", text=text)

    for values, count in ((VALUES, 5), (ON_EKS, 5), (EVERY_OPTION, 4)):
        lint = helm("lint", "--strict", values=values)
        assert lint.returncode == 0, lint.stdout
        rendered = helm("template", "test", values=values).stdout
        done = dry_run(rendered)
        assert done.returncode == 0, done.stderr
        assert done.stdout.count("created (server dry run)") == count

    # The controls: only the server knows either.
    assert "unknown field" in dry_run(rendered.replace("preStop", "preStopp")).stderr
    assert "Not found" in dry_run(rendered.replace("{name: kvm,", "{name: other,")).stderr
    assert "set s3.url" in helm("template", "test", values=VALUES | {"s3": {}}).stderr


def test_only_a_value_turns_tls_off_or_the_instance_role_on():
    def chosen(values):
        parts, pod = render(values)
        settings = parts["ConfigMap"]["data"]["config.ini"]
        [container] = pod["containers"]
        scheme = container["readinessProbe"]["httpGet"]["scheme"]
        return scheme, "tls = proxy" in settings, "s3_instance_role" in settings, "env" in container

    assert chosen(VALUES) == ("HTTPS", False, False, True)
    assert chosen(ON_EKS) == ("HTTP", True, False, False)
    on_ec2 = VALUES | {"s3": {"url": BUCKET, "credentials": "instanceRole"}}
    assert chosen(on_ec2) == ("HTTPS", False, True, False)
    mistyped = VALUES | {"s3": {"url": BUCKET, "credentials": "role"}}
    assert "s3.credentials must be" in helm("template", "test", values=mistyped).stderr


def test_the_pod_loads_the_apparmor_profile_only_where_namespaces_are_restricted(folder):
    parts, pod = render()
    first = pod["initContainers"][0]
    assert first["securityContext"] == {"runAsUser": 0, "privileged": True}
    # The host's root is this one, and its parser prints what it is given.
    (folder / "apparmor_parser").write_text('#!/bin/sh\necho "$1"; cat')
    (folder / "apparmor_parser").chmod(0o755)
    (folder / "profile").write_text("userns,")
    variables = {"RESTRICTION": folder / "restriction", "PROFILE": folder / "profile", "HOST": "/"}
    assert {one["name"] for one in first["env"]} == set(variables)

    def loaded():
        argv = ["unshare", "-r", "sh", "-c", parts["ConfigMap"]["data"]["apparmor.sh"]]
        path = {"PATH": f"{folder}:/usr/sbin:/usr/bin:/bin"}
        return subprocess.check_output(argv, env=variables | path, text=True, cwd="/", **USER)

    assert loaded() == ""
    (folder / "restriction").write_text("0\n")
    assert loaded() == ""
    (folder / "restriction").write_text("1\n")
    assert loaded() == "--replace\nuserns,"


def test_a_daemon_joins_with_the_charts_settings_and_drains_by_its_hook(nodes, new_node, folder):
    parts, pod = render(VALUES | {"service": {"tlsSecret": "front"}})
    [container] = pod["containers"]
    node = new_node("pod", home="pod/home")
    files = parts["ConfigMap"]["data"] | {"api-key": API_KEY, "cluster-key": node.site.key}
    for name, text in files.items():
        (folder / name).write_text(re.sub("/etc/ramet/(keys|tls)", str(folder), text))
    make = f"""openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /O=test
        -keyout {folder}/tls.key -out {folder}/tls.crt"""
    subprocess.run(make.split(), check=True)
    give_to_user(folder)
    variables = {
        "STATE": node.home.parent,
        "SETTINGS": folder,
        "KEYS": folder,
        "NODE_NAME": "n1.zone",
    }
    for _ in range(2):
        subprocess.run(["/bin/sh", folder / "prepare.sh"], env=variables, check=True, **USER)

    assert "n1.zone" in node.names()
    probe = container["readinessProbe"]["httpGet"]
    url = f"{probe['scheme']}://{node.lab.address}:{container['ports'][0]['containerPort']}"
    assert node.site.curl("-k", url + probe["path"])[0] == 204
    assert node.site.curl("-k", "-H", f"x-api-key: {API_KEY}", f"{url}/v2/sandboxes")[0] == 200
    node(*container["lifecycle"]["preStop"]["exec"]["command"][1:])
    assert [one["name"] for one in nodes[0].json("node", "ls") if one["draining"]] == ["n1.zone"]
    node.stop()
