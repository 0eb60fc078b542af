"""S3, STS and EC2's metadata service, on one port of loopback. The argument is the port.

It checks each signature. POST /control adds to its state and returns that state.
"""

import hashlib
import hmac
import json
import re
import secrets
import sys
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, quote, unquote

ROLES = "/latest/meta-data/iam/security-credentials/"
PAGE = 2
state = {"life": 3600, "faults": [], "log": [], "objects": {}, "web_token": "first"}
state["requests"] = []  # the time and the path of each to S3
keys = {"STATIC": ("static/secret+", None, float("inf")), "OTHER": ("other", None, float("inf"))}


def issue(kind):
    name, end = f"{kind}{len(keys)}", int(time.time()) + state["life"]
    keys[name] = secrets.token_hex(8), f"+{secrets.token_hex(8)}/=", end
    return name, *keys[name][:2], datetime.fromtimestamp(end, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def error(status, code):
    return status, f"<Error><Code>{code}</Code><Message>as told</Message></Error>"


class Service(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def signer(self, service):
        """The id of the key that has signed the request, if the signature is right."""
        pattern = r"Credential=(\w+)/(\S+), ?SignedHeaders=(\S+), ?Signature=(\w+)"
        name, scope, signed, signature = re.search(pattern, self.headers["authorization"]).groups()
        secret, token, _ = keys.get(name, ("", None, 0))
        query = "&".join(f"{k}={quote(v, safe='')}" for k, v in sorted(self.query.items()))
        headers = "".join(f"{one}:{self.headers[one]}\n" for one in signed.split(";"))
        body = hashlib.sha256(self.body).hexdigest()
        request = "\n".join((self.command, self.route, query, headers, signed, body))
        text = ("AWS4-HMAC-SHA256", self.headers["x-amz-date"], scope)
        key = f"AWS4{secret}".encode()
        digest = hashlib.sha256(request.encode()).hexdigest()
        for part in (*scope.split("/"), "\n".join((*text, digest))):
            key = hmac.digest(key, part.encode(), "sha256")
        right = key.hex() == signature and scope.split("/")[2] == service
        return name if right and self.headers["x-amz-security-token"] == token else None

    def metadata(self):
        state["log"].append("metadata")
        if self.command == "PUT" and self.headers["x-aws-ec2-metadata-token-ttl-seconds"]:
            return 200, "session"
        if self.headers["x-aws-ec2-metadata-token"] != "session":
            return 401, ""
        names = ("AccessKeyId", "SecretAccessKey", "Token", "Expiration")
        if self.route == f"{ROLES}node":
            return 200, json.dumps(dict(zip(names, issue("INSTANCE"), strict=True)))
        return (200, "node") if self.route == ROLES else (404, "")

    def sts(self):
        form = dict(parse_qsl(self.body.decode()))
        web = form["Action"] == "AssumeRoleWithWebIdentity"
        if form["WebIdentityToken"] != state["web_token"] if web else not self.signer("sts"):
            return error(400, "InvalidIdentityToken")
        names = ("AccessKeyId", "SecretAccessKey", "SessionToken", "Expiration")
        values = issue(form["RoleArn"].split("/")[1])
        members = "".join(f"<{n}>{v}</{n}>" for n, v in zip(names, values, strict=True))
        return 200, f'<Response xmlns="x">\n<Credentials>{members}</Credentials></Response>'

    def listing(self):
        after = self.query.get("start-after", "")
        names = [n for n in sorted(state["objects"]) if n.startswith(self.query["prefix"])]
        names = [name for name in names if name > after]
        page = "".join(f"<Contents><Key>{n}</Key><Size>1</Size></Contents>" for n in names[:PAGE])
        if len(names) > PAGE:
            page += "<IsTruncated>true</IsTruncated>"
            page += "<NextContinuationToken>1+a/b=</NextContinuationToken>"
        return 200, f"<ListBucketResult>{page}</ListBucketResult>"

    def s3(self):
        # The signature of libcurl 8.14 is wrong for such a query.
        if "%2B" in self.path or not (signer := self.signer("s3")):
            return error(403, "SignatureDoesNotMatch")
        if keys[signer][2] < time.time():
            state["log"].append("expired")
            return error(400, "ExpiredToken")
        state["log"].append(signer)
        state["requests"].append((time.monotonic(), self.route))
        if state["faults"]:
            return error(*state["faults"].pop(0))
        virtual = self.headers["host"].startswith("bucket.")
        name = unquote(self.route).removeprefix("" if virtual else "/bucket")[1:]
        if not name:
            return self.listing()
        if self.command == "PUT":
            state["objects"][name] = self.body.decode("latin-1")
        elif name not in state["objects"]:
            return error(404, "NoSuchKey")
        return 200, (state["objects"].pop if self.command == "DELETE" else state["objects"].get)(
            name
        )

    def control(self):
        changes = json.loads(self.body)
        state["objects"] |= changes.pop("objects", {})
        state.update(changes)
        return 200, json.dumps(state)

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.route, _, query = self.path.partition("?")
        self.query = dict(parse_qsl(query))
        parts = {"control": self.control, "latest": self.metadata, "sts": self.sts}
        status, text = parts.get(self.route.split("/")[1], self.s3)()
        self.send_response(status)
        self.send_header("Content-Length", str(len(text)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(text.encode("latin-1"))

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = serve  # noqa: N815
    disable_nagle_algorithm = True


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Service).serve_forever()
