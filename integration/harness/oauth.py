"""An OAuth token server on loopback, whose unsigned tokens the test broker accepts."""

import base64
import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer
from threading import Thread
from typing import Any
from urllib.parse import parse_qs

from harness.kafka import PASSWORD, USER


class TokenServer(HTTPServer):
    def __init__(self) -> None:
        super().__init__(("127.0.0.1", 0), _Issuer)
        self.url = f"http://127.0.0.1:{self.server_port}/token"
        self.lifetime_seconds = 3600
        self.is_down = False
        self.tokens: list[str] = []


@contextmanager
def running_token_server() -> Iterator[TokenServer]:
    with TokenServer() as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


class _Issuer(BaseHTTPRequestHandler):
    server: TokenServer

    def do_POST(self) -> None:
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        credentials = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        if self.server.is_down:
            self.send_error(503)
        elif self.headers["Authorization"] != f"Basic {credentials}":
            self.send_error(401)
        elif form["grant_type"] != ["client_credentials"]:
            self.send_error(400)
        else:
            self._issue(form.get("scope", ["none"])[0])

    def _issue(self, scope: str) -> None:
        now, lifetime = time.time(), self.server.lifetime_seconds
        claims = {"sub": USER, "iat": now - 1, "exp": now + lifetime, "scope": scope}
        parts = (json.dumps(it).encode() for it in ({"alg": "none"}, claims))
        token = "".join(f"{base64.urlsafe_b64encode(it).decode().rstrip('=')}." for it in parts)
        self.server.tokens.append(token)
        self.send_response(200)
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": token, "expires_in": lifetime}).encode())

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps the test's output free of a line for each request."""
