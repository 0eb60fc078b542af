"""Teaches schemathesis the bodies that it does not know."""

import json

import schemathesis
from harness import envelope, unwrap

CONNECT = "application/connect+json"


@schemathesis.hook
def before_call(context, case, kwargs):
    """It takes Connect's streams for plain JSON, and lets no serializer say otherwise."""
    if case.media_type == CONNECT and isinstance(case.body, dict):
        case.body = envelope(case.body)


@schemathesis.hook
def after_call(context, case, response):
    if response.headers.get("content-type") == [CONNECT]:
        frames = unwrap(response.content)
        assert [flag for flag, _ in frames] == [0] * (len(frames) - 1) + [2]
        response.content = json.dumps(frames[0][1]).encode()


schemathesis.serializer.alias("application/x-tar", "application/octet-stream")
