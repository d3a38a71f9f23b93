"""Iceberg 1.7.1 on Spark, as a reader of Parquet files that it did not write."""

import itertools
import json
import multiprocessing
import os
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import SparkSession

from harness import tools
from harness.rows import META_COLUMNS, Row, canonical
from harness.waiting import PATIENCE_SECONDS

# Iceberg's own options for reading stay at their defaults.
_SETTINGS = {
    "spark.master": "local[1]",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    "spark.sql.session.timeZone": "UTC",
    # This Spark's generated code frees each batch, and this Iceberg then fills it again. That can
    # crash the JVM on any file of more than one batch, whoever wrote it.
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.catalog.lake": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.lake.type": "hadoop",
}
_SIMPLE_TYPES = {
    pa.bool_(): "boolean",
    pa.int32(): "int",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.binary(): "binary",
    pa.date32(): "date",
}


class Iceberg:
    def __init__(self, worker: Executor) -> None:
        self._worker = worker
        self._names = (f"table_{number}" for number in itertools.count())

    def register(self, schema: pa.Schema, files: Sequence[Path]) -> str:
        """Names a new table over `files`, which have the meta columns and then `schema`.

        It has no name mapping, so Iceberg finds a field by the id that weir's docs promise.
        """
        name = next(self._names)
        self._worker.submit(_register, name, schema, files).result(PATIENCE_SECONDS)
        return name

    def read(self, name: str, columns: Sequence[str], *, vectorized: bool) -> list[Row]:
        """Iceberg chooses its reader by the columns, and `vectorized` is the choice to expect."""
        plan, rows = self._worker.submit(_read, name, columns).result(PATIENCE_SECONDS)
        assert ("ColumnarToRow" in plan) == vectorized, plan
        return rows


@contextmanager
def running_iceberg(folder: Path) -> Iterator[Iceberg]:
    """Its Spark has a process of its own, since some of Iceberg's classes have Hudi's names."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as worker:
        worker.submit(_start, folder, tools.iceberg_runtime()).result()
        try:
            yield Iceberg(worker)
        finally:
            worker.submit(_stop).result()


def _start(folder: Path, jar: Path) -> None:
    """The worker runs this and all functions below."""
    os.chdir(folder)
    os.environ.update(TZ="UTC", SPARK_LOCAL_IP="127.0.0.1")
    os.environ.pop("SPARK_HOME", None)
    time.tzset()
    paths = {
        "spark.driver.extraClassPath": str(jar),
        "spark.local.dir": str(folder / "local"),
        "spark.sql.catalog.lake.warehouse": str(folder),
    }
    SparkSession.Builder().config(map={**_SETTINGS, **paths}).getOrCreate()


def _stop() -> None:
    SparkSession.active().stop()


def _register(name: str, schema: pa.Schema, files: Sequence[Path]) -> None:
    _create(Path.cwd() / name, schema)
    with _plain_errors():
        _append(Path.cwd() / name, files)


def _read(name: str, columns: Sequence[str]) -> tuple[str, list[Row]]:
    with _plain_errors():
        frame = SparkSession.active().table(f"lake.{name}").select(*columns)
        plan = frame._jdf.queryExecution().executedPlan().toString()
        return plan, canonical(row.asDict(recursive=True) for row in frame.collect())


@contextmanager
def _plain_errors() -> Iterator[None]:
    """An error that holds a Java object cannot leave the worker, but its text can."""
    try:
        yield
    except Exception as error:
        raise RuntimeError(str(error)) from None


def _create(folder: Path, schema: pa.Schema) -> None:
    """Writes the first metadata by hand, since Iceberg would give the fields ids of its own."""
    ids = itertools.count(1)
    meta_fields = [pa.field(name, pa.string()) for name in META_COLUMNS]
    row_type = _iceberg_type(pa.struct([*meta_fields, *schema]), ids)
    metadata = {
        "format-version": 2,
        "table-uuid": str(uuid.uuid4()),
        "location": str(folder),
        "last-sequence-number": 0,
        "last-updated-ms": 0,
        "last-column-id": next(ids) - 1,
        "schemas": [{"schema-id": 0, **row_type}],
        "current-schema-id": 0,
        "partition-specs": [{"spec-id": 0, "fields": []}],
        "default-spec-id": 0,
        "last-partition-id": 999,
        "sort-orders": [{"order-id": 0, "fields": []}],
        "default-sort-order-id": 0,
    }
    (folder / "metadata").mkdir(parents=True)
    (folder / "metadata" / "v1.metadata.json").write_text(json.dumps(metadata))
    (folder / "metadata" / "version-hint.text").write_text("1")


def _append(folder: Path, files: Sequence[Path]) -> None:
    jvm: Any = SparkSession.active()._jvm
    iceberg = jvm.org.apache.iceberg
    table = iceberg.hadoop.HadoopTables().load(str(folder))
    append = table.newAppend()
    for file in files:
        entry = iceberg.DataFiles.builder(table.spec()).withPath(str(file))
        entry.withFileSizeInBytes(file.stat().st_size)
        entry.withRecordCount(pq.read_metadata(file).num_rows)
        append.appendFile(entry.build())
    append.commit()


def _iceberg_type(type_: pa.DataType, ids: Iterator[int]) -> Any:
    """A field takes its id before the fields inside it take theirs."""
    if pa.types.is_struct(type_):
        fields = [
            {"id": next(ids), "name": it.name, "required": False}
            | {"type": _iceberg_type(it.type, ids)}
            for it in type_
        ]
        return {"type": "struct", "fields": fields}
    if pa.types.is_map(type_):
        key = {"key-id": next(ids), "key": _iceberg_type(type_.key_type, ids)}
        value = {"value-id": next(ids), "value": _iceberg_type(type_.item_type, ids)}
        return {"type": "map", **key, **value, "value-required": False}
    if pa.types.is_list(type_):
        element = {"element-id": next(ids), "element": _iceberg_type(type_.value_type, ids)}
        return {"type": "list", **element, "element-required": False}
    if pa.types.is_decimal(type_):
        return f"decimal({type_.precision}, {type_.scale})"
    if pa.types.is_timestamp(type_):
        return "timestamptz" if type_.tz else "timestamp"
    return _SIMPLE_TYPES[type_]
