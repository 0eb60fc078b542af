"""Serves a folder. It stops in the middle of each large file until the file `go` exists."""

import functools
import http.server
import sys
import time
from pathlib import Path


class Handler(http.server.SimpleHTTPRequestHandler):
    def copyfile(self, source, output):
        output.write(source.read(100_000))
        if rest := source.read():
            Path(self.path.split("/")[1] + ".half").touch()
            while not Path("go").exists():
                time.sleep(0.5)
            output.write(rest)


handler = functools.partial(Handler, directory=sys.argv[1])
http.server.ThreadingHTTPServer(("127.0.0.1", 8000), handler).serve_forever()
