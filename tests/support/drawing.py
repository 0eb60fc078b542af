"""Programs that are started before a fork, and that draw random values when they are asked.

Such a program answers each line on its input with lines of `SOURCE<tab>VALUE`, and then `end`. It
is asked once before the fork, so that its generators and caches are in use by then. A source whose
name begins with `seeded` was seeded on purpose.

With the argument `busy`, it has threads that draw without pause and watch /run/ramet/generation.
Its answer is then the first values that each thread began to draw after the last change.
"""

import shlex
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor

FOLDER = "/tmp/drawing"

# It waits with builtins alone, since each exec takes an emulated guest tens of milliseconds.
ASK = rf"""cd {FOLDER}
for name in *.in; do : >"${{name%.in}}.out"; echo 1<>"$name"; done
for name in *.out; do
    until [[ $'\n'$(<"$name")$'\n' == *$'\nend\n'* ]]; do
        kill -0 "$(<"${{name%.out}}.pid")" || {{ tail -n 20 "${{name%.out}}.err" >&2; exit 1; }}
        read -t 0.2 <>silent || :
    done
done
grep -H -v -x end -- *.out"""


def start(ramet, sandbox, programs):
    """Starts {name: shell command} as the default user, and returns the first answers."""
    script = f"[ -d {FOLDER} ] || {{ mkdir {FOLDER}; mkfifo {FOLDER}/silent; }}\n"
    for name, command in programs.items():
        path = shlex.quote(f"{FOLDER}/{name}")
        script += f"mkfifo {path}.in\n"
        script += f"setsid sh -c {shlex.quote(command)} <>{path}.in >>{path}.out 2>{path}.err &\n"
        script += f"echo $! >{path}.pid\n"
    ramet.sh(sandbox, script)
    return ask(ramet, [sandbox])


def ask(ramet, sandboxes):
    """{"NAME: SOURCE": the values from all of these sandboxes}"""
    with ThreadPoolExecutor(2) as pool:
        outputs = list(pool.map(lambda sandbox: ramet.root(sandbox, ASK), sandboxes))
    draws = defaultdict(list)
    for line in "\n".join(outputs).split("\n"):
        source, value = line.split("\t")
        draws[source.replace(".out:", ": ", 1)].append(value)
    return dict(draws)


def repeating(draws):
    return {source for source, values in draws.items() if len(set(values)) < len(values)}


def seeded(draws):
    return {source for source in draws if ": seeded" in source}


def check_renewed(ramet, parent, children=8):
    """Forks with the default settings. Only seeded sources may repeat, and those must be equal."""
    forked = ramet.fork(parent, children)
    draws = ask(ramet, [parent, *forked])
    assert {len(values) for values in draws.values()} == {children + 1}
    assert repeating(draws) == seeded(draws)
    assert {source for source in seeded(draws) if len(set(draws[source])) > 1} == set()
    return forked, draws


def check_control(ramet, parent):
    """For a parent made with --no-runtime-hooks. Returns the sources that did not repeat."""
    draws = ask(ramet, ramet.fork(parent, 2))
    return set(draws) - repeating(draws)


def report(ramet, sandbox):
    """The fork report's entries for the processes that the sandbox inherited."""
    return ramet.inspect(sandbox)["reseal"]["shared"]


def outcomes(ramet, sandbox):
    """{(generator, outcome)} over all of those processes."""
    found = (one for entry in report(ramet, sandbox) for one in entry["generators"])
    return {(one["generator"], one["outcome"]) for one in found}


def check_tight_loops(ramet, parent, programs, forks):
    """For programs in their `busy` mode. Returns all that they drew after the thaws."""
    values = start(ramet, parent, programs)
    for _ in range(forks):
        [child] = ramet.fork(parent)
        for source, drawn in ask(ramet, [parent, child]).items():
            values[source] += drawn
        assert [found for found in outcomes(ramet, child) if "shared" in found] == []
        ramet("rm", child)
    assert all(len(drawn) % (2 * forks + 1) == 0 for drawn in values.values())
    assert repeating(values) == set()
    assert all(value.strip("0.-") for drawn in values.values() for value in drawn)
    return values
