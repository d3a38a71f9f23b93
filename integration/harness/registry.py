"""A schema registry on loopback, and Confluent's own serializers for it.

It answers the calls of Confluent's API that the serializers and weir make.
"""

import json
import socket
import ssl
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from confluent_kafka.schema_registry import Schema, SchemaReference, SchemaRegistryClient
from confluent_kafka.schema_registry.avro import AvroSerializer
from confluent_kafka.schema_registry.json_schema import JSONSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext

from harness.loopback import free_port

Document = dict[str, Any]
_CONTEXT = SerializationContext("any", MessageField.VALUE)


def record(name: str, /, **fields: Any) -> Document:
    """An Avro record with these fields and types."""
    listed = [{"name": field, "type": kind} for field, kind in fields.items()]
    return {"type": "record", "name": name, "fields": listed}


def framed(schema_id: int, payload: bytes) -> bytes:
    """Confluent's wire format, for the messages that no serializer would make."""
    return b"\0" + schema_id.to_bytes(4, "big") + payload


class Access(NamedTuple):
    """What a door of the registry asks of its clients."""

    authorization: str | None = None
    tls: ssl.SSLContext | None = None


class Registry:
    """The serializers have a door of their own, so `fetches` counts only what weir asks for."""

    def __init__(self) -> None:
        self.schemas: list[Document] = []
        self.subjects: dict[str, list[int]] = {}
        self.fetches: Counter[str] = Counter()
        # If this is set, weir gets it as the answer to every call.
        self.status: int | None = None
        self._port = free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.flags = ("--schema-registry", self.url)
        self._own_door = _Door(self, 0, Access(), is_for_weir=False)
        self._door: _Door | None = None
        self._client = SchemaRegistryClient(
            {"url": f"http://127.0.0.1:{self._own_door.server_port}"}
        )

    def start(self, access: Access | None = None) -> None:
        self.kill()
        self._door = _Door(self, self._port, access or Access(), is_for_weir=True)

    def kill(self) -> None:
        """Nothing listens on its port afterwards."""
        if self._door:
            self._door.close()
        self._door = None

    def close(self) -> None:
        self.kill()
        self._own_door.close()

    def add(self, subject: str, document: Document) -> Document:
        """Registers a schema, unless the subject has it already."""
        if document not in self.schemas:
            self.schemas.append(document)
        schema_id = self.schemas.index(document) + 1
        versions = self.subjects.setdefault(subject, [])
        if schema_id not in versions:
            versions.append(schema_id)
        return self.version(subject, versions.index(schema_id) + 1)

    def version(self, subject: str, version: int) -> Document:
        schema_id = self.subjects[subject][version - 1]
        place = {"subject": subject, "version": version, "id": schema_id}
        return {**self.schemas[schema_id - 1], **place}

    def id_of(self, schema: Document | str, kind: str = "AVRO") -> int:
        """Registers a schema without the checks of a serializer."""
        text = schema if isinstance(schema, str) else json.dumps(schema)
        return int(self.add("unchecked", {"schema": text, "schemaType": kind})["id"])

    def _schema(self, kind: str, main: Document, references: dict[str, Document]) -> Schema:
        named = []
        for name, other in references.items():
            found = self.add(name, {"schema": json.dumps(other), "schemaType": kind})
            named.append(SchemaReference(name, name, found["version"]))
        return Schema(json.dumps(main), kind, named)

    def avro(
        self, schema: Document, rows: list[Any], references: dict[str, Document] | None = None
    ) -> list[bytes]:
        serialize = AvroSerializer(self._client, self._schema("AVRO", schema, references or {}))
        return [serialize(row, _CONTEXT) for row in rows]

    def json(
        self, schema: Document, rows: list[Any], references: dict[str, Document] | None = None
    ) -> list[bytes]:
        serialize = JSONSerializer(self._schema("JSON", schema, references or {}), self._client)
        return [serialize(row, _CONTEXT) for row in rows]

    def protobuf(self, messages: list[Any]) -> list[bytes]:
        """The messages must be of one type."""
        serialize = ProtobufSerializer(type(messages[0]), self._client)
        return [serialize(message, _CONTEXT) for message in messages]


@contextmanager
def running_registry() -> Iterator[Registry]:
    registry = Registry()
    try:
        registry.start()
        yield registry
    finally:
        registry.close()


class _Door(ThreadingHTTPServer):
    def __init__(self, registry: Registry, port: int, access: Access, is_for_weir: bool) -> None:
        super().__init__(("127.0.0.1", port), _Api)
        self.registry, self.access, self.is_for_weir = registry, access, is_for_weir
        if access.tls:
            self.socket: socket.socket = access.tls.wrap_socket(self.socket, server_side=True)
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Api(BaseHTTPRequestHandler):
    server: _Door

    def _path(self) -> list[str]:
        return [unquote(part) for part in urlsplit(self.path).path.split("/")[1:]]

    def do_GET(self) -> None:
        registry = self.server.registry
        if self.server.is_for_weir:
            if self.headers.get("Authorization") != self.server.access.authorization:
                return self._answer(401, {"error_code": 401})
            if registry.status:
                return self._answer(registry.status, {"error_code": registry.status})
            registry.fetches["/".join(self._path())] += 1
        match self._path():
            case ["schemas", "ids", number] if 0 < int(number) <= len(registry.schemas):
                return self._answer(200, registry.schemas[int(number) - 1])
            case ["schemas", "ids", _]:
                return self._answer(404, {"error_code": 40403, "message": "Schema not found"})
            case ["subjects", subject, "versions", version] if subject in registry.subjects:
                return self._answer(200, registry.version(subject, int(version)))
            case _:
                return self._answer(404, {"error_code": 404, "message": "HTTP 404 Not Found"})

    def do_POST(self) -> None:
        """Registering a schema and looking it up have the same answer."""
        document = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        # As Confluent's does, it leaves out the default kind.
        if document.get("schemaType") == "AVRO":
            del document["schemaType"]
        self._answer(200, self.server.registry.add(self._path()[1], document))

    def _answer(self, status: int, document: Document) -> None:
        body = json.dumps(document).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/vnd.schemaregistry.v1+json")
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps the test's output free of a line for each request."""
