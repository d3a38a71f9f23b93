"""Takes what Flink's Prometheus reporter pushes.

The variant that is scraped would listen on all interfaces.
"""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class PushGateway:
    def __init__(self) -> None:
        pages: dict[str, str] = {}

        class Handler(BaseHTTPRequestHandler):
            def do_PUT(self) -> None:
                pages[self.path] = self._body().decode()
                self.send_response(202)
                self.end_headers()

            def _body(self) -> bytes:
                if length := self.headers["Content-Length"]:
                    return self.rfile.read(int(length))
                chunks = []
                while size := int(self.rfile.readline(), 16):
                    chunks.append(self.rfile.read(size + len("\r\n"))[:size])
                return b"".join(chunks)

            def log_message(self, *_: object) -> None:
                pass

        self._pages, self._server = pages, ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    @property
    def settings(self) -> dict[str, object]:
        factory = "org.apache.flink.metrics.prometheus.PrometheusPushGatewayReporterFactory"
        reporter = {
            "factory.class": factory,
            "hostUrl": f"http://127.0.0.1:{self._server.server_port}",
            "jobName": "flink",
            "interval": "500 MILLISECONDS",
            "deleteOnShutdown": "false",
            "filter.includes": "'*:issuedInstant*,splitLatestCommit*,unassignedSplits'",
        }
        return {f"metrics.reporter.prometheus.{name}": value for name, value in reporter.items()}

    def highest(self, name: str, job: str) -> float | None:
        """The highest value that any process has for a job's metric."""
        series = rf'^flink_\w+_{name}{{.*job_id="{job}".*}} (\S+)$'
        found = re.findall(series, "\n".join(self._pages.values()), re.MULTILINE)
        return max(map(float, found), default=None)

    def stop(self) -> None:
        self._server.shutdown()
        self._server.server_close()
