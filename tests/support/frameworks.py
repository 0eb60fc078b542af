"""Runs the programs of a framework's own environment against a test daemon."""

import json
import os
import subprocess
from pathlib import Path

from quiet import QUIET

ROOT = Path(__file__).parents[2]
ENVIRONMENTS = Path(os.environ.get("RAMET_TEST_FRAMEWORKS", ROOT / "build/frameworks"))
PROGRAMS = ROOT / "tests/frameworks/programs"
TASKS = ROOT / "tests/frameworks/tasks"


class Frameworks:
    """Programs get nothing of this process's environment. `folder` is their home and their cwd."""

    def __init__(self, ramet, folder):
        self.folder = folder
        self.env = QUIET | ramet.json("env", env=QUIET)
        self.env |= {"HOME": str(folder), "LANG": "C.UTF-8", "RAMET_HOME": str(ramet.home)}
        self.path = f"{ramet.binary.parent}:/usr/bin:/bin"
        assert self.env["E2B_API_URL"].startswith("http://127.0.0.1:")

    def run(self, framework, program, *arguments, env=None):
        """Returns the finished process. `program` is in the framework's bin/."""
        programs = ENVIRONMENTS / framework / "bin"
        return subprocess.run(
            [programs / program, *arguments],
            env=self.env | {"PATH": f"{programs}:{self.path}"} | (env or {}),
            cwd=self.folder,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=1200,
        )

    def __call__(self, *command, **options):
        """Returns the output of a program that must succeed."""
        result = self.run(*command, **options)
        assert result.returncode == 0, result.stdout[-8000:] + result.stderr[-8000:]
        return result.stdout

    def script(self, framework, name, *arguments, **options):
        """Runs a file of PROGRAMS, and returns the JSON on its last line."""
        output = self(framework, "python", PROGRAMS / name, *arguments, **options)
        return json.loads(output.splitlines()[-1])

    def harbor(self, task, agent, *arguments, **options):
        """Runs a job, and returns each trial's reward. `arguments` choose the environment."""
        jobs = self.folder / "jobs"
        name = f"job{len(list(jobs.glob('*')))}"
        job = ("--path", task, "--agent", agent, "--jobs-dir", jobs, "--job-name", name)
        self("harbor", "harbor", "run", *job, "--yes", "--quiet", *arguments, **options)
        trials = [json.loads(path.read_text()) for path in jobs.glob(f"{name}/*/result.json")]
        for trial in trials:
            assert not trial["exception_info"], trial["exception_info"]["exception_traceback"]
        return [trial["verifier_result"]["rewards"]["reward"] for trial in trials]

    def self_check(self, provider, config="", *checks, **options):
        """Runs Inspect's checks of a sandbox. Returns {check: its error, or None if it passed}."""
        return self.script("inspect", "inspect_self_check.py", provider, config, *checks, **options)
