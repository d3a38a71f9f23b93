"""Iceberg 1.7.1 on Spark, as a reader of the tables that weir publishes."""

import multiprocessing
import os
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from pyspark.sql import SparkSession

from harness import tools
from harness.rows import Row, canonical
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
    "spark.sql.catalog.default_iceberg": "org.apache.iceberg.spark.SparkCatalog",
    "spark.sql.catalog.default_iceberg.type": "hadoop",
}


class Iceberg:
    def __init__(self, worker: Executor) -> None:
        self._worker = worker

    def read(self, table: Path, columns: Sequence[str], *, vectorized: bool) -> list[Row]:
        """Iceberg chooses its reader by the columns, and `vectorized` is the choice to expect."""
        plan, rows = self._worker.submit(_read, table, columns).result(PATIENCE_SECONDS)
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
        "spark.sql.catalog.default_iceberg.warehouse": str(folder),
    }
    SparkSession.Builder().config(map={**_SETTINGS, **paths}).getOrCreate()


def _stop() -> None:
    SparkSession.active().stop()


def _read(table: Path, columns: Sequence[str]) -> tuple[str, list[Row]]:
    with _plain_errors():
        frame = SparkSession.active().read.format("iceberg").load(str(table)).select(*columns)
        plan = frame._jdf.queryExecution().executedPlan().toString()
        return plan, canonical(row.asDict(recursive=True) for row in frame.collect())


@contextmanager
def _plain_errors() -> Iterator[None]:
    """An error that holds a Java object cannot leave the worker, but its text can."""
    try:
        yield
    except Exception as error:
        raise RuntimeError(str(error)) from None
