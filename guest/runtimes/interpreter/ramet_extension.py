"""Runs in each Python kernel: E2B's forms of results, and the sandbox's environment."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import ssl
import sys
from collections.abc import Callable
from typing import Any

from IPython.core.formatters import BaseFormatter
from IPython.core.getipython import get_ipython
from ramet_charts import chart_of
from ramet_plain import plain


def set_variables(variables: dict[str, str]) -> None:
    os.environ.update(variables)


def set_for_next_cell(variables: dict[str, str]) -> None:
    before = {name: os.getenv(name) for name in variables}
    events = get_ipython().events

    def restore(_: object) -> None:
        events.unregister("post_run_cell", restore)
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    set_variables(variables)
    events.register("post_run_cell", restore)


def table_of(frame: Any) -> Any:
    return plain(frame.to_dict(orient="list"))


def json_of(value: Any) -> Any:
    with contextlib.suppress(TypeError, RecursionError):
        return plain(value, strict=True)
    return None


def add_format(kind: str, class_name: str, convert: Callable[[Any], Any]) -> None:
    """Adds a formatter. It avoids for_type, which Matplotlib's backend undoes for figures."""

    def apply(_: object, value: object) -> Any:
        names = (f"{one.__module__}.{one.__name__}" for one in type(value).__mro__)
        with contextlib.suppress(Exception):  # The value's other formats are still useful.
            return convert(value) if class_name in names else None
        return None

    display = get_ipython().display_formatter
    formatter = type("Formatter", (BaseFormatter,), {"__call__": apply})
    display.formatters[kind] = formatter(parent=display, format_type=kind)


def load() -> None:
    """Adds the formats. Classes are given by name, so that no library is imported early."""
    # OpenSSL sets up its generators at the first draw, so they exist before any fork.
    ssl.RAND_bytes(1)
    add_format("e2b/data", "pandas.core.frame.DataFrame", table_of)
    add_format("e2b/chart", "matplotlib.figure.Figure", chart_of)
    for kind in (dict, list):
        get_ipython().display_formatter.formatters["application/json"].for_type(kind, json_of)
    sys.path.remove(os.path.dirname(__file__))


def warm_up() -> None:
    """Loads pandas, Matplotlib and its fonts, so each sandbox of the template starts with them."""
    importlib.import_module("pandas").DataFrame({"a": [1]})._repr_html_()
    pyplot = importlib.import_module("matplotlib.pyplot")
    pyplot.plot([1, 2])
    pyplot.savefig(io.BytesIO())
    pyplot.close()
