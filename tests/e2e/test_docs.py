"""The docs against the product: their settings, their commands and their links.

Daemons and guests run in the lab, whose servers stand in for the internet.
"""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from containers import Layout, busybox
from harness import PATIENCE, USER, give_to_user
from pages import FENCE, blocks, differences, outputs_of, replaced, script_of, steps_of

ROOT = Path(__file__).parent.parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")])

# These build, test or install ramet. CI runs the first two, and test_install.py the third.
LEFT_OUT = ("make demo", "make test", "make install")
MIRROR = "[images]\nmirror = 127.0.0.1:80\n"


@pytest.fixture
def home(new_home, lab):
    """An empty home in the lab."""
    home = new_home(empty=True, AWS_ACCESS_KEY_ID="id", AWS_SECRET_ACCESS_KEY="secret")
    home.lab = lab
    home.home.mkdir()
    (home.home / "cluster-key").write_text("k" * 32)
    give_to_user(home.home)
    return home


# Settings


def refusal_of(home, settings):
    """What a daemon says as it refuses these settings, or None if it serves with them."""
    folder = home.lab.folder
    files = {"/etc/ramet/chain.pem": folder / "cert.pem", "/etc/ramet/key.pem": folder / "key.pem"}
    home.configure(replaced(settings, files) + MIRROR)
    said = ""
    with home.start("serve") as daemon:
        try:
            for line in daemon.stderr:
                if b"is serving" in line:
                    return None
                said += line.decode()
        finally:
            daemon.terminate()
    return said


INI_BLOCKS = [
    pytest.param(text, id=f"{page.name}-{text.split()[0].strip('[]')}")
    for page in PAGES
    for language, text in blocks(page.read_text())
    if language == "ini"
]


@pytest.mark.parametrize("settings", INI_BLOCKS)
def test_a_daemon_loads_each_example_of_settings(home, settings):
    refusal = refusal_of(home, settings)
    if "[cluster]" in settings:  # the lab has no etcd, so the daemon gets no further than that
        assert "etcd" in refusal and "config.ini" not in refusal, refusal
    else:
        assert refusal is None


def test_a_daemon_refuses_a_wrong_example(home):
    assert INI_BLOCKS
    assert "config.ini line 2" in refusal_of(home, "[pool]\nready = many\n")


def documented_settings():
    """The default of each key of each section, as settings.md gives them."""
    page = (ROOT / "docs/settings.md").read_text()
    sections = re.findall(r"^### `\[(.+?)\]`$(.*?)(?=^#)", page, re.MULTILINE | re.DOTALL)
    return {
        title: dict(re.findall(r"^\| `(\w+)` \| (.+?) \|", text, re.MULTILINE))
        for title, text in sections
    }


def sources(pattern):
    return "".join(path.read_text() for path in (ROOT / "src").rglob(pattern))


def test_the_reference_names_exactly_the_settings_that_a_daemon_accepts(home):
    documented = documented_settings()
    # No error lists the sections. Each row of the source's table starts with a section and a key.
    sections = re.findall(r'^    \{ "?(\w+)"?, "\w+",', sources("config*.c"), re.MULTILINE)
    assert {title.split()[0] for title in documented} == set(map(str.lower, sections))

    for title, defaults in documented.items():
        refusal = refusal_of(home, f"[{title}]\nno_such_key = 1\n")
        accepted = re.search(r"unknown key 'no_such_key'; \S+ has (.+)", refusal)[1].split(", ")
        assert sorted(defaults) == sorted(accepted), title


def test_a_daemon_loads_the_defaults_of_the_reference(home):
    lines = []
    for title, defaults in documented_settings().items():
        if "required" not in defaults.values():
            lines.append(f"[{title}]\n")
            for key, default in defaults.items():
                if value := re.fullmatch("`([^`]+)`", default):
                    lines.append(f"{key} = {value[1]}\n")
                elif default == "none" and key != "mirror":  # which every home of a test sets
                    lines.append(f"{key} =\n")
    assert refusal_of(home, "".join(lines)) is None


def test_the_reference_names_the_variables_that_ramet_reads():
    page = (ROOT / "docs/settings.md").read_text().partition("## Environment variables")[2]
    documented = set(re.findall(r"`(RAMET_\w+)", page))
    in_c = set(re.findall(r'"(RAMET_\w+)"', sources("*.[ch]")))
    in_shell = set(re.findall(r"\$\{?(RAMET_\w+)", sources("*.sh")))
    only_set = re.compile("RAMET_(SANDBOX|CREDENTIAL|VSOCK)")  # for credentials and for the agent
    assert documented == {name for name in in_c | in_shell if not only_set.match(name)}


# Commands


@pytest.fixture(scope="session")
def alpine(lab):
    """Has the lab's web server answer as a registry, with BusyBox under the name alpine."""
    layout = Layout(lab.folder / "layout")
    layout.add("latest", busybox())
    repository = lab.folder / "www/v2/library/alpine"
    for name in ("blobs", "manifests"):
        (repository / name).mkdir(parents=True)
    for blob in (layout.path / "blobs/sha256").iterdir():
        shutil.copy(blob, repository / "blobs" / f"sha256:{blob.name}")
    shutil.copy(layout.blob(layout.descriptor("latest")["digest"]), repository / "manifests/latest")
    give_to_user(lab.folder / "www")


@pytest.fixture
def follow(new_home, lab, alpine, folder):
    """Runs steps in one shell, as a reader would, and returns the output of each."""
    home = new_home().configure(MIRROR)
    home.lab = lab
    (folder / "reader").mkdir()

    def run(steps):
        script = script_of(steps, LEFT_OUT)
        result = subprocess.run(
            [*lab.prefix, "bash", "-ec", f"cd {give_to_user(folder / 'reader')}\n{script}"],
            env=home.env | {"PATH": f"{home.binary.parent}:{home.env['PATH']}"},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=600 * PATIENCE,
            cwd="/",
            **USER,
        )
        return outputs_of(steps, result)

    return run


def test_the_commands_of_the_readme_work(follow):
    output = "".join(follow(steps_of((ROOT / "README.md").read_text())))
    assert output.splitlines().count("hello") == 3  # from two children and the snapshot


@pytest.mark.long
def test_the_tutorial_prints_what_it_shows(follow):
    text = (ROOT / "docs/tutorial.md").read_text()
    outputs = follow(steps_of(text))
    assert not (wrong := differences(steps_of(text), outputs)), "\n".join(wrong)

    # Controls: a wrong number, and a tutorial in which two draws are equal.
    first, second = re.findall(r"action=0\.\d+", text)[:2]
    for change in ({"\n42\n": "\n43\n"}, {second: first}):
        assert differences(steps_of(replaced(text, change)), outputs)


def test_a_wrong_command_is_noticed(follow):
    with pytest.raises(AssertionError, match="--no-such-option"):
        follow(steps_of("```sh\nramet ls --no-such-option\nramet ls\n```\n"))


# Links


def anchors(page):
    headings = re.findall(r"^#+ (.+)", FENCE.sub("", page.read_text()), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


def broken_links(page):
    def resolves(link):
        name, _, anchor = link.partition("#")
        target = page.parent / name if name else page
        return target.exists() and (not anchor or anchor in anchors(target))

    links = re.findall(r"\]\(([^)\s]+)\)", FENCE.sub("", page.read_text()))
    return [link for link in links if "://" not in link and not resolves(link)]


def test_links_resolve(tmp_path):
    assert not {page.name: links for page in PAGES if (links := broken_links(page))}

    control = tmp_path / "control.md"
    control.write_text("# A `title`\n[1](#a-title) [2](control.md#other) [3](missing.md)\n")
    assert broken_links(control) == ["control.md#other", "missing.md"]
