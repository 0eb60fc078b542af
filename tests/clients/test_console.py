"""The web console in a real browser, against real guests."""

import http.client
import re
import shlex
from contextlib import closing
from urllib.parse import urlsplit

import pytest
from browsers import Console, chromium
from harness import NO_POOL, eventually, serving
from playwright.sync_api import Error, expect
from tenants import signed_url

pytestmark = pytest.mark.xdist_group("console")

MARKUP = "<img src=x onerror=window.ran=1>"
HOSTILE = f"{MARKUP}\x1b[31m\u202egnp"
AS_TEXT = MARKUP + r"\x1b[31m\u{202e}gnp"
THIEF = "<script>document.title = 'took ' + localStorage['ramet.session']</script>"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def new_console(browser):
    """Any uncaught error, and any violation of the content policy, fails the test."""
    made = []

    def make(**options):
        made.append(Console(browser, **options))
        return made[-1]

    yield make
    for console in made:
        console.context.close()
    assert not [fault for console in made for fault in console.faults]


@pytest.fixture
def console(new_console, served):
    return new_console().sign_in(served)


def test_a_fork_is_followed_compared_and_read_after_its_end(console, served):
    page = console.page
    served("volume", "create", "notes")
    served("create", "--name", "trunk", "--label", "task=7", "-v", "notes:/notes")
    served("exec", "trunk", "--shell", "echo before the fork")
    console.item("trunk, running").click()
    expect(page.get_by_role("link", name="notes")).to_be_visible()
    console.button("Remove").click()
    expect(page.get_by_role("dialog")).to_contain_text("volume notes is committed")
    console.answer("Cancel")
    served("fork", "trunk", "--name", "cli")
    expect(console.item("cli-0, running")).to_have_attribute("aria-level", "2")
    console.button("Fork").click()
    console.answer("Fork", count="1", name="web")
    assert served.inspect("web-0")["parent"] == served.inspect("trunk")["id"]

    served("exec", "cli-0", "--shell", "echo left >answer")
    served.run("exec", "web-0", "--shell", "echo right >answer; echo went wrong >&2; exit 3")
    console.item("cli-0, running").click()
    expect(console.tab("Fork report")).to_contain_text("It has a hostname of its own")
    expect(console.tab("Usage").locator("path.line").first).to_be_attached()
    console.item("web-0, running").click(modifiers=["Shift"])
    left, right = (page.get_by_role("region", name=name) for name in ("cli-0", "web-0"))
    expect(left).to_contain_text("echo left")
    expect(right).to_contain_text("exit 3")
    expect(left).not_to_contain_text("before the fork")
    files = console.tab("Files")
    files.get_by_text("/home/user/answer").click()
    expect(files.locator(".patch .deleted, .patch .added")).to_have_text(["-left", "+right"])

    page.get_by_role("link", name="web-0").click()
    console.button("Remove").click()
    expect(console.button("Cancel")).to_be_focused()
    expect(page.get_by_role("dialog")).to_contain_text("volume notes is lost")
    page.keyboard.press("Enter")
    expect(page.get_by_role("dialog")).to_have_count(0)
    assert served.inspect("web-0")["state"] == "running"
    console.button("Remove").click()
    console.answer("Remove")
    page.reload()
    console.item("web-0, ended").click()
    history = console.tab("History")
    expect(history).to_contain_text(re.compile("Inherited from trunk.*before the fork.*Ended"))
    history.get_by_text("echo right").click()
    expect(history.locator("pre.stderr")).to_have_text("went wrong")
    with page.expect_download() as export:
        console.button("Export").click()
    assert "went wrong" in export.value.path().read_text()


def test_work_in_the_terminal_is_rolled_back_and_a_paused_sandbox_stays_paused(console, served):
    body = {"autoPause": True, "autoResume": {"enabled": True}, "allow_internet_access": False}
    body |= {"timeout": 3600, "ramet": {"name": "undo"}}
    sandbox = served.http("POST", "/sandboxes", body)[1]["sandboxID"]
    expires = served.inspect(sandbox)["expires_at"]
    console.item("undo, running").click()
    console.button("Checkpoint").click()
    console.answer("Checkpoint", name="clean")

    console.tab("Terminal")
    console.button("Open a shell").click()
    console.await_on_terminal("$")
    console.type(r"echo $((6 * 7))$'\303\251' | tee typed")
    console.await_on_terminal("42é")
    assert served.sh(sandbox, "cat typed") == "42é"
    console.type("")
    console.page.keyboard.press("F6")
    expect(console.button("Show as text")).to_be_focused()

    console.button("Roll back").click()
    expect(console.page.get_by_role("dialog")).to_contain_text("All work since is lost")
    console.answer("Roll back")
    assert served.sh(sandbox, "ls") == ""
    console.button("Open a new shell").click()
    console.await_on_terminal("$")
    assert served.inspect(sandbox)["expires_at"] == expires

    # Without the tree's news, the terminal goes on calling a sandbox that is paused.
    stale = served.http("GET", "/ramet/v1/tree")[1]
    console.page.route("**/ramet/v1/tree*", lambda route: route.fulfill(json=stale))
    with console.page.expect_response("**/ramet/v1/tree*"):
        pass
    console.button("Pause").click()
    served.await_state(sandbox, "paused")
    with console.page.expect_response("**/SendInput") as answer:
        console.type("")
    assert (answer.value.status, served.inspect(sandbox)["state"]) == (502, "paused")
    assert served.rpc(sandbox, "List", {})[0] == 200  # the control: any other client resumes it
    console.page.unroute_all(behavior="wait")

    console.tab("History").get_by_text("Rolled back to").click()
    console.button("Start a sandbox from here").click()
    console.answer("Start", name="again")
    expect(console.item("again, running")).to_have_attribute("aria-selected", "true")
    assert served.inspect("again")["from"] == "clean"
    expect(console.button("Roll back")).to_be_enabled()
    network = served.inspect("again")["network"]
    assert (network["mode"], network["public_traffic"]) == ("none", False)

    console.go("snapshots")
    console.button("Remove clean").click()
    console.answer("Remove")
    assert "clean" not in served.snapshot_names()


def test_markup_and_escape_codes_show_as_text(console, new_console, served):
    page = console.page
    body = {"metadata": {"note": HOSTILE}, "allow_internet_access": False}
    sandbox = served.http("POST", "/sandboxes", body)[1]["sandboxID"]
    served("exec", sandbox, "--", "sh", "-c", 'echo "$0" | tee "$0"', HOSTILE)

    console.go(f"sandboxes/{sandbox}")
    page.get_by_role("link", name=f"note={AS_TEXT}").click()
    expect(page.get_by_role("treeitem")).to_have_count(1)
    expect(page.get_by_role("treeitem")).to_contain_text(AS_TEXT)
    history = console.tab("History")
    history.locator("code", has_text=AS_TEXT).click()
    expect(history.locator("pre.stdout")).to_have_text(AS_TEXT)
    console.tab("Files").get_by_role("link", name=AS_TEXT).click()
    expect(page.locator("pre.file")).to_have_text(AS_TEXT)
    console.tab("Changes").get_by_text(AS_TEXT).click()
    expect(page.locator(".patch .added")).to_have_text(f"+{AS_TEXT}")
    assert page.evaluate("[window.ran, document.images.length]") == [None, 1]

    # The policy is a second defence. The control is that without it, this markup does run.
    insert = "markup => document.body.insertAdjacentHTML('beforeend', markup)"
    with pytest.raises(Error, match="TrustedHTML"):
        page.evaluate(insert, MARKUP)
    console.faults = [fault for fault in console.faults if "TrustedHTML" not in fault]
    control = new_console(bypass_csp=True).sign_in(served).page
    control.evaluate(insert, MARKUP)
    control.wait_for_function("window.ran")


def test_nothing_of_a_guest_runs_at_the_consoles_origin(console, served):
    page, origin = console.page, console.origin
    sandbox = served.http("POST", "/sandboxes", {"allow_internet_access": False})[1]["sandboxID"]
    served.sh(sandbox, f"echo {shlex.quote(THIEF)} >index.html")
    served.background(sandbox, "python3", "-uSm", "http.server", "8000", ready="Serving")

    # By headers, the port is open to any client but a browser.
    routing = {"e2b-sandbox-id": sandbox, "e2b-sandbox-port": "8000"}
    with closing(http.client.HTTPConnection(urlsplit(origin).netloc)) as connection:
        connection.request("GET", "/", headers=routing)
        assert THIEF in connection.getresponse().read().decode()
    other = console.context.new_page()
    other.set_extra_http_headers(routing)
    assert other.goto(f"{origin}/").status == 403

    # By its own name, the guest's page runs, and gets nothing of the console's.
    guest = console.context.new_page()
    guest.goto(f"http://8000-{sandbox}.localhost:{urlsplit(origin).port}/")
    assert guest.title() == "took undefined"
    token = page.evaluate("JSON.parse(localStorage['ramet.session']).token")
    kill = """([url, key]) => fetch(url, {method: 'DELETE', headers: {'x-api-key': key}})
        .then(response => response.status, () => 'blocked')"""
    assert guest.evaluate(kill, [f"{origin}/sandboxes/{sandbox}", token]) == "blocked"
    with guest.expect_console_message(lambda message: "frame-ancestors" in message.text):
        guest.set_content(f'<iframe src="{origin}/ui/"></iframe>')

    # A signed URL is at the console's origin. It is saved, and is no page and no script.
    url = origin + signed_url(served.token(sandbox), "index.html")
    with page.expect_download():
        page.evaluate("url => { location = url }", url)
    assert "ramet" in page.title()
    assert page.evaluate("url => import(url).then(() => 'ran', () => 'no')", url) == "no"
    console.faults = [fault for fault in console.faults if "MIME type" not in fault]

    # The controls: without those headers the file takes the token, and the token does remove.
    guest.route("**/files?*", lambda route: route.fulfill(body=THIEF, content_type="text/html"))
    guest.goto(url)
    assert token in guest.title()
    assert page.evaluate(kill, [f"{origin}/sandboxes/{sandbox}", token]) == 204


def test_a_key_sees_its_own_through_a_restart_and_until_it_is_removed(new_console, new_home):
    admin = new_home().configure(NO_POOL)
    alice = admin.new_key("alice", "--max-sandboxes", "3")
    admin("volume", "create", "not-hers")
    admin("shutdown")
    console = new_console()
    page, sent = console.page, []
    page.on("request", lambda request: sent.append(f"{request.url} {request.headers}"))

    with serving(admin, "127.0.0.1:0") as url:
        console.sign_in(alice, env={"RAMET_URL": url})
        expect(page.get_by_role("heading", name="No sandboxes yet")).to_be_visible()
        console.go("volumes")
        expect(page.get_by_text("No volumes yet")).to_be_visible()
        sandbox = alice("create", "--name", "hers")
        console.go("capacity")
        expect(page.get_by_role("row", name="alice")).to_contain_text("1 of 3")
        console.go(f"sandboxes/{sandbox}/terminal")
        console.button("Open a shell").click()
        console.await_on_terminal("$")
        console.type("kept=$((6 * 7)); echo set$kept")
        console.await_on_terminal("set42")

    expect(page.get_by_role("alert")).to_contain_text("The daemon does not answer")
    expect(console.item("hers, running")).to_be_visible()
    expect(console.button("Fork")).to_be_disabled()

    with serving(admin, urlsplit(url).netloc):
        expect(page.get_by_role("alert")).to_have_count(0)
        console.type("echo still$kept")
        console.await_on_terminal("still42")
        admin("key", "rm", "alice")
        expect(page.get_by_role("heading", name="Your session has ended")).to_be_visible()
    assert sent and not any(alice.env["RAMET_API_KEY"] in request for request in sent)


def test_a_link_works_once_and_signing_out_ends_all_tabs(new_console, served):
    link = served("ui")
    first, second = new_console(), new_console()
    first.page.goto(link)
    expect(first.button("Sign out")).to_be_visible()
    assert "invitation" not in first.page.url and first.context.cookies() == []
    second.page.goto(link)
    expect(second.page.get_by_role("status")).to_contain_text("This link has been used")

    tab = first.context.new_page()
    tab.goto(first.page.url)
    tab.get_by_role("link", name="Capacity").click()
    expect(tab.get_by_role("row", name="This host")).to_be_visible()
    tab.get_by_role("button", name="Sign out").click()
    expect(first.page.get_by_role("heading", name="Your session has ended")).to_be_visible()


def test_a_rollback_offers_only_the_sandboxs_past_and_ends_with_its_session(new_console, served):
    def node(name, kind, parent, second):
        state = "stored" if kind == "snapshot" else "paused"
        time = {"created_at": f"2020-01-01T00:00:0{second}.000Z"}
        return {"type": kind, "id": name, "name": name, "state": state, "parent": parent} | time

    nodes = [
        node("parent", "sandbox", None, 0),
        node("inherited", "snapshot", "parent", 1),
        node("child", "sandbox", "parent", 2),
        node("own", "snapshot", "child", 3),
        node("later", "snapshot", "parent", 4),
    ]
    tree = {"nodes": nodes, "omitted": 0, "incomplete": None}
    console = new_console()
    page = console.page
    page.route("**/ramet/v1/tree*", lambda route: route.fulfill(json=tree))
    console.sign_in(served).go("sandboxes/child")
    console.button("Roll back").click()
    options = page.get_by_role("dialog").locator("option")
    expect(options).to_have_text([re.compile("^own"), re.compile("^inherited")])

    # Under another key, the same name would be another thing.
    page.evaluate("localStorage.clear()")
    expect(page.get_by_role("heading", name="Your session has ended")).to_be_visible()
    expect(page.get_by_role("dialog")).to_have_count(0)


def crowd(families, children):
    """An answer of /ramet/v1/tree, for more sandboxes than a test's host can run."""

    def node(number, name, parent, state, task):
        return {
            "type": "sandbox",
            "id": f"{number:020x}",
            "name": name,
            "state": state,
            "parent": parent and f"{parent:020x}",
            "parent_step": 1,
            "from": "base",
            "labels": {"task": f"number {task}"},
            "created_at": "2020-01-01T00:00:00.000Z",
        }

    nodes = []
    for task in range(1, families + 1):
        nodes.append(node(task * 1000, f"task{task}", None, "paused", task))
        for i in range(children):
            state = "failed" if i == 7 else "removed" if i % 5 == task % 5 else "running"
            nodes.append(node(task * 1000 + i + 1, f"try{task}-{i}", task * 1000, state, task))
    return {"nodes": nodes, "omitted": 0, "incomplete": None}


def test_500_sandboxes_fit_a_screen_and_answer_to_the_keyboard(new_console, served):
    console = new_console(viewport={"width": 1440, "height": 900}, color_scheme="dark")
    page = console.page
    page.route("**/ramet/v1/tree*", lambda route: route.fulfill(json=crowd(5, 99)))
    console.sign_in(served)
    expect(page.locator("[role=treeitem][data-id]")).to_have_count(500)
    expect(console.item("try1-98, running")).to_be_in_viewport()

    page.keyboard.press("/")
    page.keyboard.type('task="number 2"')
    expect(page.locator("[role=treeitem][data-id]")).to_have_count(100)
    console.button("1 failed").focus()
    page.keyboard.press("Enter")
    expect(page.get_by_role("treeitem")).to_have_count(2)
    console.button("1 failed").press("Enter")
    expect(console.item("try2-0, running")).to_be_visible()
    console.item("task2, paused").focus()
    for key in ("ArrowDown", "ArrowDown", "ArrowRight", "Enter"):
        page.keyboard.press(key)
    expect(page.get_by_role("heading", name="try2-1", exact=True)).to_be_visible()

    def is_dark():
        return page.evaluate("parseInt(getComputedStyle(document.body).color.slice(4)) > 128")

    assert is_dark()
    console.button("Light or dark").click()
    eventually(lambda: not is_dark(), "the light theme")
    page.set_viewport_size({"width": 360, "height": 640})
    expect(console.button("Remove")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
