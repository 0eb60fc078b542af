"""The guides print what they show, and the package installs as its page says."""

import subprocess

import packages
import pytest
from frameworks import ENVIRONMENTS, ROOT
from pages import differences, outputs_of, replaced, script_of, steps_of


def follow(native, framework, page, changes=None):
    """The framework's environment has the package already."""
    steps = steps_of(replaced((ROOT / "docs" / page).read_text(), changes or {}))
    result = native.run(framework, "/bin/bash", "-ec", script_of(steps, ("pip install",)))
    assert not (wrong := differences(steps, outputs_of(steps, result))), "\n".join(wrong)


@pytest.mark.shard(1)
@pytest.mark.usefixtures("docker_home")
def test_the_guide_to_harbor(native):
    follow(native, "harbor", "harbor.md")


def test_the_guide_to_inspect(native):
    follow(native, "inspect", "inspect.md")


def test_the_guide_to_rollouts(native):
    follow(native, "harbor", "rollouts.md")


@pytest.mark.shard(8)
def test_the_guide_to_databases(native, native_home):
    packages.install(native_home, "postgresql", ["postgresql"])
    offline = {
        "create --name db": "create --name db --from postgresql",
        "sudo apt-get update && sudo apt-get install -y postgresql": "true",
    }
    follow(native, "harbor", "database.md", offline)


def test_the_package_installs_from_a_git_url(tmp_path):
    """This is the commit, and not the working tree that the other tests use."""
    subprocess.run(["/usr/bin/python3", "-m", "venv", "--without-pip", tmp_path], check=True)
    install = [ENVIRONMENTS / "uv/bin/uv", "pip", "install", "--no-cache", "--python", tmp_path]
    subprocess.run([*install, f"git+file://{ROOT}"], check=True)
    subprocess.run([tmp_path / "bin/python", "-Ic", "import ramet.e2b"], check=True)
    assert list(tmp_path.glob("lib/*/site-packages/ramet/py.typed"))
