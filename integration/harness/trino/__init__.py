"""A real Trino with its Hudi and Iceberg connectors, on loopback."""

import json
import time
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from http.client import HTTPConnection
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from harness import tools
from harness.catalog import Catalog
from harness.loopback import free_port
from harness.rows import Row, canonical
from harness.server import serving
from harness.waiting import PATIENCE_SECONDS

_HOST = "127.0.0.1"
_JVM_FLAGS = (
    "-Xmx2g",
    "-XX:TieredStopAtLevel=1",
    "-XX:ReservedCodeCacheSize=256m",
    "-XX:+UseSerialGC",
    "-Duser.timezone=UTC",
    "-Djol.skipDynamicAttach=true",
    "-Djol.skipHotspotSAAttach=true",
    # Trino does not start without the vector API.
    "--add-modules=jdk.incubator.vector",
)
_ENVIRONMENT = {"LC_ALL": "C.UTF-8", "AWS_EC2_METADATA_DISABLED": "true"}


class QueryError(Exception):
    """The message is Trino's stack trace, with all causes."""


class Trino:
    def __init__(self, port: int) -> None:
        self._port = port
        self._catalogs: set[str] = set()

    def catalog(self, catalog: Catalog, connector: str) -> str:
        """Returns the name under which Trino has that catalog through that connector."""
        name = f"{type(catalog).__name__}_{connector}".lower()
        if name not in self._catalogs:
            settings = catalog.trino_settings(connector).items()
            pairs = ", ".join(f'"{key}" = {_literal(value)}' for key, value in settings)
            self.sql(f"CREATE CATALOG {name} USING {connector} WITH ({pairs})")
            self._catalogs.add(name)
        return name

    def sql(self, statement: str) -> list[Row]:
        """Values are as Trino's protocol has them, so a date or a decimal is text."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        pages = [self._request("POST", "/v1/statement", statement.encode())]
        while "nextUri" in pages[-1]:
            if time.monotonic() > deadline:
                raise TimeoutError(f"waited {PATIENCE_SECONDS} s for {statement}")
            pages.append(self._request("GET", urlsplit(pages[-1]["nextUri"]).path))
        if "error" in pages[-1]:
            raise QueryError(_stack_trace(pages[-1]["error"]["failureInfo"]))
        return canonical(
            {column["name"]: value for column, value in zip(page["columns"], values, strict=True)}
            for page in pages
            for values in page.get("data", ())
        )

    def is_ready(self) -> bool:
        try:
            return not self._request("GET", "/v1/info")["starting"]
        except ConnectionError:
            return False

    def _request(self, method: str, path: str, body: bytes | None = None) -> Any:
        with closing(HTTPConnection(_HOST, self._port, timeout=PATIENCE_SECONDS)) as connection:
            connection.request(method, path, body, {"X-Trino-User": "weir-tests"})
            response = connection.getresponse()
            content = response.read()
        if response.status != 200:
            raise ConnectionError(f"Trino answered {path} with {response.status}: {content!r}")
        return json.loads(content)


@contextmanager
def running_trino(folder: Path) -> Iterator[Trino]:
    port = free_port()
    _configure(folder, port)
    for connector in ("hudi", "iceberg"):
        _install_connector(folder / "plugin" / connector)
    command = [
        tools.trino_java(),
        *_JVM_FLAGS,
        f"-Duser.home={folder}",
        f"-Djava.io.tmpdir={folder}",
        "-Dconfig=config.properties",
        *("-cp", tools.trino_jars("main") / "*"),
        Path(__file__).with_name("StartTrino.java"),
        tools.TRINO_VERSION,
    ]
    trino = Trino(port)
    with serving("Trino", command, folder, _ENVIRONMENT, trino.is_ready):
        yield trino


def _configure(folder: Path, port: int) -> None:
    settings = {
        "node.environment": "tests",
        "node.bind-ip": _HOST,
        "node.internal-address": _HOST,
        "http-server.http.port": port,
        "discovery.uri": f"http://{_HOST}:{port}",
        "catalog.management": "dynamic",
        "catalog.store": "memory",
    }
    lines = (f"{key}={value}\n" for key, value in settings.items())
    (folder / "config.properties").write_text("".join(lines))


def _install_connector(folder: Path) -> None:
    folder.mkdir(parents=True)
    for jar in tools.trino_jars(folder.name).glob("*.jar"):
        (folder / jar.name).symlink_to(jar)
    # Trino finds a plugin by this entry, which none of Maven's jars has.
    with zipfile.ZipFile(folder / "entry.jar", "w") as entry:
        plugin = f"io.trino.plugin.{folder.name}.{folder.name.title()}Plugin"
        entry.writestr("META-INF/services/io.trino.spi.Plugin", plugin)


def _literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"


def _stack_trace(failure: Mapping[str, Any]) -> str:
    lines = [f"{failure['type']}: {failure.get('message')}"]
    lines += [f"    at {frame}" for frame in failure["stack"]]
    if failure.get("cause"):
        lines.append(f"Caused by {_stack_trace(failure['cause'])}")
    return "\n".join(lines)
