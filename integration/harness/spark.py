"""Java Hudi on Spark: the judge of the format."""

import itertools
import os
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark import SparkContext
from pyspark.sql import DataFrame, SparkSession

from harness import tools
from harness.rows import META_COLUMNS, Row, canonical

Options = Mapping[str, str]
OPERATION = "hoodie.datasource.write.operation"
QUERY_TYPE = "hoodie.datasource.query.type"
# Spark's default, which the tests turn off for speed. Base files then have a stricter reader.
VECTORIZED = {"spark.sql.codegen.wholeStage": "true"}

_HUDI_ON_LOOPBACK = {
    "spark.serializer": "org.apache.spark.serializer.KryoSerializer",
    "spark.kryo.registrator": "org.apache.spark.HoodieSparkKryoRegistrar",
    "spark.sql.extensions": "org.apache.spark.sql.hudi.HoodieSparkSessionExtension",
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.hudi.catalog.HoodieCatalog",
    "spark.sql.session.timeZone": "UTC",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
    "spark.ui.showConsoleProgress": "false",
    "spark.log.level": "ERROR",
    # Hudi's own server would listen on every interface, and takes a second a write to stop.
    "spark.hoodie.embed.timeline.server": "false",
}
_JVM_FLAGS = (
    "-Duser.timezone=UTC",
    # Hudi sizes objects with JOL, whose attempts to attach only cost time.
    "-Djol.skipDynamicAttach=true",
    "-Djol.skipHotspotSAAttach=true",
)
# The tests' tables are tiny, so planning, code generation and compiling cost more than they save.
_TEST_SETTINGS = {
    "spark.master": "local[2]",
    "spark.driver.memory": "2g",
    "spark.sql.shuffle.partitions": "1",
    "spark.default.parallelism": "1",
    "spark.sql.adaptive.enabled": "false",
    "spark.sql.codegen.wholeStage": "false",
    # Java's default list layout cannot hold a null element, whoever wrote the table.
    "spark.hadoop.parquet.avro.write-old-list-structure": "false",
}
_TEST_JVM_FLAGS = ("-XX:TieredStopAtLevel=1", "-XX:ReservedCodeCacheSize=256m", "-XX:+UseSerialGC")


def start_session(
    scratch: Path, settings: Options, jvm_flags: Sequence[str], bundle: Path | None = None
) -> SparkSession:
    """Also moves this process to UTC, the zone in which PySpark then returns timestamps."""
    os.environ.update(TZ="UTC", SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    # Under an ASCII locale, Java cannot name a partition such as `São Paulo`.
    os.environ["LC_ALL"] = "C.UTF-8"
    os.environ.pop("SPARK_HOME", None)
    time.tzset()
    paths_and_flags = {
        "spark.driver.extraClassPath": str(bundle or tools.hudi_bundle()),
        "spark.driver.extraJavaOptions": " ".join((*_JVM_FLAGS, *jvm_flags)),
        "spark.sql.warehouse.dir": str(scratch / "warehouse"),
        "spark.local.dir": str(scratch / "local"),
    }
    builder = SparkSession.Builder()
    for key, value in {**_HUDI_ON_LOOPBACK, **paths_and_flags, **settings}.items():
        builder.config(key, value)
    return builder.getOrCreate()


class Spark:
    """One local Spark. Rows go in as Parquet files, which needs no Python workers."""

    def __init__(self, scratch: Path, bundle: Path | None = None) -> None:
        self._inputs = (scratch / f"input-{n}.parquet" for n in itertools.count())
        self._session = start_session(scratch, _TEST_SETTINGS, _TEST_JVM_FLAGS, bundle)

    @property
    def context(self) -> SparkContext:
        return self._session.sparkContext

    def stop(self) -> None:
        self._session.stop()

    @contextmanager
    def configured(self, settings: Options) -> Iterator[None]:
        before = {key: str(self._session.conf.get(key)) for key in settings}
        for key, value in settings.items():
            self._session.conf.set(key, value)
        try:
            yield
        finally:
            for key, value in before.items():
                self._session.conf.set(key, value)

    def read_vectorized(self, table: Path) -> list[Row]:
        with self.configured(VECTORIZED):
            return self.read(table)

    def read(self, table: Path, options: Options | None = None, *, meta: bool = False) -> list[Row]:
        frame = self.load(table, options)
        return _collect(frame if meta else frame.drop(*META_COLUMNS))

    def read_columns(self, table: Path, *names: str) -> list[Row]:
        return _collect(self.load(table).select(*names))

    def read_where(self, table: Path, condition: str) -> list[Row]:
        return _collect(self.load(table).where(condition).drop(*META_COLUMNS))

    def read_optimized(self, table: Path) -> list[Row]:
        return self.read(table, {QUERY_TYPE: "read_optimized"})

    def read_as_of(self, table: Path, instant: str) -> list[Row]:
        return self.read(table, {"as.of.instant": instant})

    def load(self, table: Path, options: Options | None = None) -> DataFrame:
        return self._session.read.format("hudi").options(**(options or {})).load(str(table))

    def upsert(self, table: Path, rows: pa.Table) -> None:
        """Gives no options: all must come from the table. An append-only one gets an insert."""
        self.write(table, rows, {})

    def write(self, table: Path, rows: pa.Table, options: Options) -> None:
        self.frame(rows).write.format("hudi").options(**options).mode("append").save(str(table))

    def compact(self, table: Path, operation: str = "scheduleandexecute") -> None:
        arguments = f"op => '{operation}', path => '{table}'"
        after_any_commit = "hoodie.compact.inline.max.delta.commits=1"
        self.sql(f"call run_compaction({arguments}, options => '{after_any_commit}')")

    def sql(self, statement: str) -> list[Row]:
        return _collect(self._session.sql(statement))

    def frame(self, rows: pa.Table) -> DataFrame:
        file = next(self._inputs)
        pq.write_table(rows, file)
        return self._session.read.parquet(str(file))


def _collect(frame: DataFrame) -> list[Row]:
    return canonical(row.asDict(recursive=True) for row in frame.collect())
