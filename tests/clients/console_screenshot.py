"""Makes docs/console.png. pytest runs this file only if it is named."""

from pathlib import Path

from browsers import Console, chromium
from playwright.sync_api import expect

PICTURE = Path(__file__).parent.parent.parent / "docs/console.png"
TEST = "python3 test.py"
SET_UP = """mkdir app && cd app
echo 'def median(xs): return xs[len(xs) // 2]' >stats.py
cat >test.py <<END
from stats import median
assert median([3, 1, 2]) == 2, "unsorted input"
assert median([1, 2]) == 1.5, "even length"
print("2 tests passed")
END"""
SORT = "sed -i 's/return xs/return sorted(xs)/' stats.py"
REPLACE = "echo 'from statistics import median' >stats.py"


def play(ramet):
    """Rollouts from one failing test, of which one goes wrong, goes back and succeeds."""

    def run(sandbox, *scripts):
        for script in scripts:
            ramet.run("exec", sandbox, "--cwd", "/home/user/app", "--shell", script)

    small = ("--memory", "256M", "--cpus", "1")
    ramet("create", "--name", "fix-parser", "--label", "task=parser", *small)
    ramet("fork", "fix-parser", "-n", "16", "--name", "sample")
    ramet("rm", *(f"sample-{i}" for i in (0, 1, 2, 4, 5, 8, 11)))
    ramet("pause", "sample-9")

    ramet("create", "--name", "fix-median", "--label", "task=median", *small)
    ramet("exec", "fix-median", "--", "sh", "-c", SET_UP)
    run("fix-median", TEST)
    ramet("fork", "fix-median", "-n", "3", "--name", "try")
    ramet("pause", "fix-median")
    ramet("rm", "try-0")
    ramet("snapshot", "create", "try-1", "before-edit")
    run("try-1", SORT, TEST)
    ramet("rollback", "try-1", "before-edit")
    run("try-1", REPLACE, TEST)
    ramet("fork", "try-1", "-n", "2", "--name", "review")
    ramet("exec", "try-2", "-d", "--shell", "while :; do :; done")


def test_screenshot(new_home):
    ramet = new_home()
    play(ramet)
    with chromium() as browser:
        console = Console(browser, viewport={"width": 1200, "height": 800}).sign_in(ramet)
        console.item("try-1, running").click()
        expect(console.page.get_by_text("2 tests passed").last).to_be_visible()
        expect(console.item("try-2, running")).to_contain_text("MiB")
        console.page.mouse.move(0, 0)
        console.page.screenshot(path=PICTURE, animations="disabled")
    assert not console.faults
