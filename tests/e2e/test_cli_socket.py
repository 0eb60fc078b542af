"""The CLI's HTTP on a Unix socket, against a server that follows a script."""

import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
from harness import Ramet, give_to_user

NO_CONTENT = b"HTTP/1.1 204 No Content\r\n\r\n"
OK = b"HTTP/1.1 200 OK\r\n"
CHUNKED = OK + b"Transfer-Encoding: chunked\r\n\r\n"


def request_line(connection):
    """Reads a request's head and a body of known length, and nothing after them."""
    head = b""
    while not head.endswith(b"\r\n\r\n"):
        head += (byte := connection.recv(1))
        assert byte, head
    if length := re.search(rb"Content-Length: (\d+)", head):
        connection.recv(int(length[1]))
    return head.partition(b" HTTP/")[0].decode()


@pytest.fixture
def scripted(area, folder):
    """Takes the replies for each connection, which is closed after its last reply.

    Yields a client, and a list that gets the lines of each connection's requests.
    """

    def serve(listener, connections, seen):
        for replies in connections:
            with listener.accept()[0] as connection:
                seen.append([])
                for reply in replies:
                    seen[-1].append(request_line(connection))
                    for piece in reply if isinstance(reply, list) else [reply]:
                        connection.sendall(piece)
                        time.sleep(0.001)

    @contextmanager
    def start(*connections):
        seen = []
        with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as pool:
            listener.bind(str(folder / "daemon.sock"))
            listener.listen()
            listener.settimeout(20)
            give_to_user(folder)
            server = pool.submit(serve, listener, connections, seen)
            yield Ramet(area / "ramet", folder, folder), seen
            server.result()
            listener.setblocking(False)
            with pytest.raises(BlockingIOError):
                listener.accept()

    return start


def test_calls_share_the_connection_that_found_the_daemon(scripted):
    with scripted([NO_CONTENT, NO_CONTENT]) as (ramet, seen):
        ramet("rm", "a", "b c")
    assert seen == [["DELETE /sandboxes/a", "DELETE /sandboxes/b%20c"]]


def test_a_request_that_the_daemon_never_read_goes_on_a_new_connection(scripted):
    with scripted([NO_CONTENT], [NO_CONTENT]) as (ramet, seen):
        ramet("rm", "a", "b")
    assert seen == [["DELETE /sandboxes/a"], ["DELETE /sandboxes/b"]]


def test_a_request_that_the_daemon_has_read_is_not_repeated(scripted):
    with scripted([NO_CONTENT, b""]) as (ramet, seen):
        assert "lost the connection" in ramet.fails("rm", "a", "b")
    assert seen == [["DELETE /sandboxes/a", "DELETE /sandboxes/b"]]


@pytest.mark.parametrize(
    "reply",
    [
        pytest.param(OK + b"Content-Length: 2\r\n\r\n[]", id="counted"),
        pytest.param(CHUNKED + b"1\r\n[\r\n1\r\n]\r\n0\r\n\r\n", id="chunked"),
        pytest.param(b"HTTP/1.1 100 Continue\r\n\r\n" + OK + b"\r\n[]", id="until the end"),
    ],
)
def test_a_reply_may_come_a_byte_at_a_time(scripted, reply):
    with scripted([[bytes([byte]) for byte in reply]]) as (ramet, _):
        assert ramet.json("kernel", "ls") == []


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (b"SSH-2.0-other server\r\n\r\n", "not HTTP"),
        pytest.param(OK + b"X: " + b"x" * 65536, "not HTTP", id="endless head"),
        (OK + b"Content-Length: 9\r\n\r\n[]", "closed before the reply's end"),
        (CHUNKED + b"2\r\n[]\r\n", "closed before the reply's end"),
        (CHUNKED + b"-2\r\n[]\r\n", "malformed chunk"),
        (OK + b"Content-Length: 6\r\n\r\n<html>", "is no ramet daemon"),
    ],
)
def test_a_broken_reply_is_an_error_that_names_its_fault(scripted, reply, cause):
    with scripted([reply]) as (ramet, _):
        assert cause in ramet.fails("kernel", "ls")


def test_an_upload_that_is_refused_is_not_read(scripted):
    set_up = OK + b'Content-Length: 15\r\n\r\n{"result": {}}\n'
    refusal = b'HTTP/1.1 409 Conflict\r\n\r\n{"message": "the name is taken"}'
    with scripted([set_up, refusal]) as (ramet, seen), open(__file__, "rb") as archive:
        assert "the name is taken" in ramet.fails("snapshot", "import", "-", stdin=archive)
        assert archive.tell() == 0
    assert seen[0][1].startswith("PUT ")
