"""Serves a report to this machine only, from a folder or a URI."""

import mimetypes
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

from helmray.errors import InputError
from helmray.store.files import Files

_LOOPBACK = "127.0.0.1"


def report_server(files: Files, port: int) -> ThreadingHTTPServer:
    """A server that is listening, for the caller to run and close. Port 0 is any free one."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # A web page that points a name of its own at this machine must not be able to read the completions.
            if self.headers.get("Host", "").partition(":")[0] not in (_LOOPBACK, "localhost"):
                return self.send_error(HTTPStatus.FORBIDDEN)
            name = unquote(urlsplit(self.path).path).lstrip("/") or "index.html"
            if ".." in name.replace("\\", "/").split("/"):
                return self.send_error(HTTPStatus.NOT_FOUND)
            try:
                content = files.read(f"report/{name}")
            except (OSError, ValueError):
                return self.send_error(HTTPStatus.NOT_FOUND)
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", f"{mimetypes.guess_type(name)[0] or 'text/plain'}; charset=utf-8")
            self.send_header("Content-Length", str(len(content)))
            self.send_header("Cache-Control", "no-cache")
            self.send_header("X-Content-Type-Options", "nosniff")
            self.end_headers()
            self.wfile.write(content)
            return None

        def log_message(self, format: str, *args: object) -> None:
            """Requests are not worth a line each."""

    try:
        return ThreadingHTTPServer((_LOOPBACK, port), Handler)
    except OSError as error:
        raise InputError(f"Port {port} cannot be used: {error.strerror}. Choose another with --port.") from None
