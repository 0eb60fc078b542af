"""Turns a kernel's messages into the lines that E2B's SDKs read."""

from __future__ import annotations

import re
import time
from typing import Any

COLOURS = re.compile(r"\x1b\[[0-9;]*m")
FORMATS = {
    "text/plain": "text",
    "text/html": "html",
    "text/markdown": "markdown",
    "text/latex": "latex",
    "image/svg+xml": "svg",
    "image/png": "png",
    "image/jpeg": "jpeg",
    "application/pdf": "pdf",
    "application/json": "json",
    "application/javascript": "javascript",
    "e2b/data": "data",
    "e2b/chart": "chart",
}


def error_event(name: str, value: str, traceback: str) -> dict[str, Any]:
    return {"type": "error", "name": name, "value": value, "traceback": traceback}


def result_event(bundle: dict[str, Any], main: bool) -> dict[str, Any]:
    event = {FORMATS[kind]: value for kind, value in bundle.items() if kind in FORMATS}
    # At E2B a string's text has no quotes around it.
    if quoted := re.fullmatch(r"(['\"])(.*)\1", str(event.get("text")), re.DOTALL):
        event["text"] = quoted[2]
    for kind in event.keys() & {"png", "jpeg", "pdf"}:
        event[kind] = str(event[kind]).strip()
    extra = {kind: value for kind, value in bundle.items() if kind not in FORMATS}
    return {"type": "result", "is_main_result": main, **event, "extra": extra}


def event_of(message: dict[str, Any]) -> dict[str, Any] | None:
    kind, content = message["msg_type"], message["content"]
    if kind == "stream":
        return {"type": content["name"], "text": content["text"], "timestamp": time.time_ns()}
    if kind in ("execute_result", "display_data", "update_display_data") and content["data"]:
        return result_event(content["data"], kind == "execute_result")
    if kind == "error":
        traceback = COLOURS.sub("", "\n".join(content["traceback"]))
        return error_event(content["ename"], content["evalue"], traceback)
    if kind == "execute_input":
        return {"type": "number_of_executions", "execution_count": content["execution_count"]}
    return None
