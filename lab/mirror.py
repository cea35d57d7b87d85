"""The hosts' only way out: a web server on the bridge. Its process stays on this machine's network."""

import shutil
import sys
import urllib.error
import urllib.request
from functools import partial
from http import HTTPStatus
from http.server import SimpleHTTPRequestHandler
from pathlib import Path
from socketserver import ThreadingTCPServer
from typing import Any
from urllib.parse import unquote

from lab.daemons import Daemon
from lab.network import GATEWAY, Bridge

URL = f"http://{GATEWAY}"
PASS_THROUGH = "/debian-upstream/"
MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"


class Handler(SimpleHTTPRequestHandler):
    """Serves a folder, and relays PASS_THROUGH to a real Debian mirror."""

    def __init__(self, *args: Any, www: Path, upstream: str) -> None:
        self.upstream = upstream
        super().__init__(*args, directory=str(www))

    def do_GET(self) -> None:
        if not self.path.startswith(PASS_THROUGH):
            super().do_GET()
        elif ".." in unquote(self.path).split("/"):
            self.send_error(HTTPStatus.NOT_FOUND)
        else:
            self._relay(f"{self.upstream}/{self.path.removeprefix(PASS_THROUGH)}")

    def guess_type(self, path: Any) -> str:
        """With this, plain files under /v2 are a registry."""
        return MANIFEST_TYPE if Path(path).parent.name == "manifests" else super().guess_type(path)

    def _relay(self, url: str) -> None:
        try:
            response = urllib.request.urlopen(url, timeout=120)
        except urllib.error.HTTPError as error:
            self.send_error(error.code)
        except OSError as error:
            self.send_error(HTTPStatus.BAD_GATEWAY, explain=str(error))
        else:
            with response:
                self.send_response(HTTPStatus.OK)
                for name in ("Content-Length", "Content-Type", "Last-Modified"):
                    if name in response.headers:
                        self.send_header(name, response.headers[name])
                self.end_headers()
                shutil.copyfileobj(response, self.wfile)


class Server(ThreadingTCPServer):
    """Not HTTPServer, which looks its own name up: the bridge has no name server."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 128


def daemon(state: Path) -> Daemon:
    return Daemon(state, "mirror")


def main(state: Path, upstream: str) -> None:
    with Bridge(state).entered():
        server = Server((GATEWAY, 80), partial(Handler, www=state / "www", upstream=upstream))
    daemon(state).announce()
    server.serve_forever()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
