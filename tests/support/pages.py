"""Reads the commands of a page of the docs, and compares their output with what the page shows."""

import re
import textwrap
from typing import NamedTuple

FENCE = re.compile(r"^( *)```(\w*)\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)
LAB_NAMES = {"example.com": "site.test", "example.org": "other.test"}
END_OF_BLOCK = "== end of block =="


def blocks(text):
    """The language and the contents of each fenced block."""
    return [(found[2], textwrap.dedent(found[3])) for found in FENCE.finditer(text)]


def replaced(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, str(new))
    return text


class Step(NamedTuple):
    commands: str
    shown: str  # the `text` block that follows the commands, if there is one


def steps_of(text):
    found = blocks(replaced(text, LAB_NAMES))
    return [
        Step(commands, after if after_language == "text" else "")
        for (language, commands), (after_language, after) in zip(
            found, [*found[1:], ("", "")], strict=True
        )
        if language == "sh"
    ]


def script_of(steps, left_out):
    """One script for all steps, without the lines that start with any of `left_out`."""
    lines = "".join(f"{step.commands}echo '{END_OF_BLOCK}'\n" for step in steps).splitlines()
    return "\n".join(line for line in lines if not line.startswith(left_out))


def outputs_of(steps, result):
    """Each step's output, from the finished process of that script."""
    *outputs, rest = result.stdout.split(f"{END_OF_BLOCK}\n")
    failure = f"failed with:\n{rest}{result.stderr or ''}"
    assert result.returncode == 0, steps[len(outputs)].commands + failure
    return outputs


def normalized(outputs):
    """Numbers the ids and random values as they appear, so that equal ones must stay equal."""
    seen = {}

    def number(found):
        return f"<{seen.setdefault(found[0], len(seen))}>"

    def normalize(text):
        text = re.sub(r"(?m)^ramet: guests are emulated.*\n", "", text)
        text = re.sub(r"\b[0-9a-f]{20}\b|(?<=world=)\w+|(?<=action=)\S+", number, text)
        text = re.sub(r"(?m)(?<= )(\d+[smh])+$", "<age>", text)
        text = re.sub(r"(?m)^\d+(?= +python3)", "<pid>", text)
        text = re.sub(r"kernel \S+,", "kernel <release>,", text)
        return re.sub(" +", " ", text)

    return [normalize(text) for text in outputs]


def differences(steps, outputs):
    """The steps whose output is not as shown. A line of `...` stands for any number of lines."""
    shown = normalized(step.shown for step in steps)
    return [
        f"{step.commands}should print:\n{wanted}but printed:\n{got}"
        for step, wanted, got in zip(steps, shown, normalized(outputs), strict=True)
        if not re.fullmatch("(?:.*\n)*".join(map(re.escape, wanted.split("...\n"))), got)
    ]
