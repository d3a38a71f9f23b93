"""moto's mock of AWS Glue on loopback, behind the checks that Glue makes and moto leaves out."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Lock, Thread
from typing import Any

import boto3
from moto.moto_server.werkzeug_app import create_backend_app
from pyiceberg.catalog.glue import GlueCatalog
from werkzeug import Client, Request, Response
from werkzeug.serving import make_server

from harness.catalog import Catalog, Entry
from harness.minio import PASSWORD, REGION, USER

# Each batch operation's list, and how long that may be.
_BATCH_LIMITS = {
    "BatchCreatePartition": ("PartitionInputList", 100),
    "BatchUpdatePartition": ("Entries", 100),
    "BatchDeletePartition": ("PartitionsToDelete", 25),
}
_PAGE_MAX = 1000
# Glue may return fewer partitions than a call allows.
_PAGE = 40


class Glue(Catalog):
    address = "glue"

    def __init__(self, s3_port: int) -> None:
        super().__init__(s3_port)
        self._moto, self._one_at_a_time = Client(create_backend_app("glue")), Lock()
        self.server = make_server("127.0.0.1", 0, Request.application(self._answer), threaded=True)
        self.url = f"http://127.0.0.1:{self.server.port}"
        keys = {"aws_access_key_id": USER, "aws_secret_access_key": PASSWORD}
        self._client = boto3.client("glue", REGION, endpoint_url=self.url, **keys)
        # The operations that weir has called.
        self.calls: list[str] = []
        # If this is set, it is the code with which each of weir's calls is refused.
        self.refusal: str | None = None

    def _answer(self, request: Request) -> Response:
        operation, asked = request.headers["X-Amz-Target"].split(".")[1], json.loads(request.data)
        is_from_weir = request.user_agent.string.startswith("object_store")
        if is_from_weir:
            self.calls.append(operation)
        with self._one_at_a_time:
            code = self.refusal if is_from_weir else None
            if code := code or self._fault(request, operation, asked):
                return Response(json.dumps({"__type": code, "Message": "The mock says no."}), 400)
            reply = self._ask_moto(request, operation, asked)
        if operation != "GetPartitions" or reply.status_code != 200:
            return reply
        start, listed = int(asked.get("NextToken", 0)), json.loads(reply.data)["Partitions"]
        more = {"NextToken": str(start + _PAGE)} if start + _PAGE < len(listed) else {}
        return Response(json.dumps({"Partitions": listed[start : start + _PAGE], **more}))

    def _fault(self, request: Request, operation: str, asked: Any) -> str | None:
        key, limit = _BATCH_LIMITS.get(operation, ("", 0))
        if len(asked.get(key, ())) > limit or asked.get("MaxResults", 0) > _PAGE_MAX:
            return "ValidationException"
        if operation == "UpdateTable" and "VersionId" in asked:
            name = {"DatabaseName": asked["DatabaseName"], "Name": asked["TableInput"]["Name"]}
            stored = json.loads(self._ask_moto(request, "GetTable", name).data)
            if stored["Table"]["VersionId"] != asked["VersionId"]:
                return "ConcurrentModificationException"
        return None

    def _ask_moto(self, request: Request, operation: str, asked: Any) -> Response:
        headers = {name: request.headers[name] for name in ("Authorization", "Content-Type")}
        headers["X-Amz-Target"] = f"AWSGlue.{operation}"
        reply = self._moto.post("/", data=json.dumps(asked), headers=headers)
        return Response(reply.data, reply.status, content_type="application/x-amz-json-1.1")

    def _table(self, name: str) -> Any:
        database, table = name.split(".")
        return self._client.get_table(DatabaseName=database, Name=table)["Table"]

    def tables(self, database: str) -> list[str]:
        listed = self._client.get_tables(DatabaseName=database)["TableList"]
        return sorted(table["Name"] for table in listed)

    def entry(self, name: str) -> Entry:
        table = self._table(name)
        storage = table["StorageDescriptor"]
        return Entry(
            storage["Location"],
            storage["InputFormat"],
            [(column["Name"], column["Type"]) for column in storage["Columns"]],
            [(column["Name"], column["Type"]) for column in table["PartitionKeys"]],
            table["Parameters"],
            storage["SerdeInfo"]["Parameters"],
        )

    def partitions(self, name: str) -> dict[tuple[str, ...], str]:
        database, table = name.split(".")
        pages = self._client.get_paginator("get_partitions")
        try:
            listed = pages.paginate(DatabaseName=database, TableName=table).search("Partitions")
            return {tuple(it["Values"]): it["StorageDescriptor"]["Location"] for it in listed}
        except self._client.exceptions.EntityNotFoundException:
            return {}

    def set_parameter(self, name: str, key: str, value: str) -> None:
        table = self._table(name)
        fields = ("Name", "TableType", "StorageDescriptor", "PartitionKeys", "Parameters")
        changed = {field: table[field] for field in fields}
        changed["Parameters"][key] = value
        self._client.update_table(DatabaseName=table["DatabaseName"], TableInput=changed)

    def drop_partition(self, name: str, *values: str) -> None:
        database, table = name.split(".")
        self._client.delete_partition(
            DatabaseName=database, TableName=table, PartitionValues=values
        )

    def trino_settings(self, connector: str) -> dict[str, str]:
        return {
            "hive.metastore" if connector == "hudi" else "iceberg.catalog.type": "glue",
            "hive.metastore.glue.endpoint-url": self.url,
            "hive.metastore.glue.region": REGION,
            "hive.metastore.glue.aws-access-key": USER,
            "hive.metastore.glue.aws-secret-key": PASSWORD,
            # moto would give every partition to each segment.
            "hive.metastore.glue.partitions-segments": "1",
            **self._s3_for_trino,
        }

    def for_pyiceberg(self) -> GlueCatalog:
        return GlueCatalog("glue", self._client, **self._s3_for_pyiceberg)


@contextmanager
def running_glue(s3_port: int) -> Iterator[Glue]:
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    glue = Glue(s3_port)
    Thread(target=glue.server.serve_forever, daemon=True).start()
    try:
        yield glue
    finally:
        glue.server.shutdown()
