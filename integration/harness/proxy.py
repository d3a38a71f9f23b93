"""Counts the requests on their way to an S3 server on loopback, so that weir is not asked."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

KINDS = ("PUT", "GET", "HEAD", "LIST", "DELETE", "MULTIPART")
_ONE_HOP_HEADERS = {"connection", "content-length", "expect", "transfer-encoding"}


class Request(NamedTuple):
    kind: str
    # The URL, decoded: it holds an object's name, or a listing's prefix.
    target: str
    session_token: str | None
    arrived: float
    signature: str


class CountingProxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, upstream_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.upstream_port = upstream_port
        self.requests: list[Request] = []
        # A request waits until this returns.
        self.hold: Callable[[Request], object] = lambda _: None
        # S3 answers so when an upload is slow.
        self.times_out: Callable[[Request], bool] = lambda _: False
        # The request takes effect, but the connection closes in the middle of the reply.
        self.breaks_off: Callable[[Request], bool] = lambda _: False
        self.is_down = False
        # If this gives a status, headers and a body, they are the answer.
        self.answer: Callable[[Request], tuple[int, dict[str, str], str] | None] = lambda _: None


@contextmanager
def counting_proxy(upstream_port: int) -> Iterator[CountingProxy]:
    with CountingProxy(upstream_port) as proxy:
        Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class _Forwarder(BaseHTTPRequestHandler):
    server: CountingProxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def _forward(self) -> None:
        token = self.headers.get("X-Amz-Security-Token")
        signature = self.headers.get("Authorization", "")
        request = Request(self._kind(), unquote(self.path), token, time.time(), signature)
        self.server.requests.append(request)
        self.server.hold(request)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.server.is_down:
            self.send_error(503)
            return
        if self.server.times_out(request):
            self._answer(400, {}, "<Error><Code>RequestTimeout</Code></Error>")
            return
        if answer := self.server.answer(request):
            self._answer(*answer)
            return
        with closing(HTTPConnection("127.0.0.1", self.server.upstream_port)) as upstream:
            # The signature covers the Host header, so that goes on unchanged.
            upstream.request(self.command, self.path, body or None, dict(self.headers))
            reply = upstream.getresponse()
            content = reply.read()
        if self.server.breaks_off(request):
            self.send_response_only(reply.status)
            self.send_header("Content-Length", "100")
            self.end_headers()
            self.close_connection = True
            return
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in _ONE_HOP_HEADERS:
                self.send_header(name, value)
        self.send_header("Content-Length", reply.getheader("Content-Length", str(len(content))))
        self.end_headers()
        self.wfile.write(content)

    def _answer(self, status: int, headers: dict[str, str], body: str) -> None:
        self.send_response_only(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body.encode())

    do_DELETE = do_GET = do_HEAD = do_POST = do_PUT = _forward

    def _kind(self) -> str:
        query = parse_qs(urlsplit(self.path).query, keep_blank_values=True)
        if "list-type" in query:
            return "LIST"
        if "uploads" in query or "uploadId" in query:
            return "MULTIPART"
        return "DELETE" if "delete" in query else self.command

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps the report free of a line for each request."""
