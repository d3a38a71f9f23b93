"""How each writer is started, and how its table is checked."""

import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq
from deltalake import DeltaTable

from harness import table_files, tools
from harness.weir import options
from weir_bench.checksum import Checksum, checksum_by_weir, checksum_of_files, checksum_of_hudi
from weir_bench.layout import BUCKETS, KEY, ORDERING, TASKS
from weir_bench.workload import Job

WEIR_SETTINGS: dict[str, object] = {"write.tasks": TASKS, "hoodie.table.services.enabled": "false"}
# The least heap that does not slow Paimon. The suite `flink` checks that against twice as much.
HEAP_MIB = 768


def parquet_files(table: Path, folder: Path) -> list[Path]:
    """A table's base files, and its Parquet log blocks as files in `folder`."""
    files = table_files.base_files(table)
    for log in table_files.log_files(table):
        for _, content in table_files.log_blocks(log):
            files.append(folder / f"{len(files)}.parquet")
            files[-1].write_bytes(content)
    return files


class HudiFormat:
    def commits(self, table: Path) -> int:
        return len(table_files.commits(table))

    def checksum(self, job: Job, table: Path) -> Checksum:
        """hudi-rs needs ten minutes for a large table's logs, so DuckDB merges Parquet blocks."""
        if table_files.log_block_types(table) != {"parquet"}:
            return checksum_of_hudi(table)
        if table_files.pending(table):
            raise SystemExit(f"{table} has files that are not committed")
        with TemporaryDirectory(dir=table.parent) as folder:
            return checksum_of_files(parquet_files(table, Path(folder)), KEY, ORDERING)


@dataclass(frozen=True)
class Weir(HudiFormat):
    settings: dict[str, object] = field(default_factory=dict)
    table_type: str = "mor"
    partition_by: str | None = None
    commit_each_file: bool = True
    has_buckets: bool = True
    key: tuple[str, ...] = tuple(KEY)
    # Whether the number of tasks and the table services are left at their defaults.
    has_defaults: bool = False

    def command(self, job: Job, table: Path, timing: Path) -> list[str | Path]:
        flags = options(({} if self.has_defaults else WEIR_SETTINGS) | self.settings)
        if job.is_keyed:
            index = ["--buckets", str(BUCKETS)] if self.has_buckets else []
            flags += [
                "--type",
                self.table_type,
                *index,
                "-o",
                f"state.local-dir={table.parent / 'local'}",
            ]
            flags += ["--key", ",".join(self.key), "--order-by", ORDERING]
        if self.partition_by:
            flags += ["--partition-by", self.partition_by]
        if self.commit_each_file:
            flags += ["--commit-rows", str(job.rows_per_commit)]
        return [tools.weir_binary(), "write", table, *job.files, *flags]

    def checksum(self, job: Job, table: Path) -> Checksum:
        """A job with services ends compacted, so hudi-rs is quick."""
        return checksum_of_hudi(table) if self.has_defaults else super().checksum(job, table)

    def compaction(self, job: Job, table: Path, timing: Path) -> list[str | Path]:
        flags = options({"compaction.tasks": TASKS})
        return [tools.weir_binary(), "compact", table, "--schedule", *flags]

    def check_committed(self, table: Path, files: list[Path]) -> None:
        last = table_files.commits(table)[-1].instant
        if not all(file.stem.endswith(last) for file in files):
            raise SystemExit(f"{table} has new files that its last commit has not written")


@dataclass(frozen=True)
class ReadByWeir(Weir):
    """DuckDB's merge of very many rows would take longer than all else."""

    def checksum(self, job: Job, table: Path) -> Checksum:
        return checksum_by_weir(table)


class HudiOnSpark(HudiFormat):
    def command(self, job: Job, table: Path, timing: Path) -> list[str | Path]:
        return _python_peer("hudi", job, table, timing)

    def checksum(self, job: Job, table: Path) -> Checksum:
        return checksum_by_weir(table)


class DeltaRs:
    def command(self, job: Job, table: Path, timing: Path) -> list[str | Path]:
        return _python_peer("delta", job, table, timing)

    def commits(self, table: Path) -> int:
        return DeltaTable(table).version()

    def checksum(self, job: Job, table: Path) -> Checksum:
        return checksum_of_files(DeltaTable(table).file_uris())


@dataclass(frozen=True)
class PaimonOnFlink:
    heap_mib: int = HEAP_MIB

    def command(self, job: Job, table: Path, timing: Path) -> list[str | Path]:
        return [*self.compaction(job, table, timing), *job.files]

    def compaction(self, job: Job, table: Path, timing: Path) -> list[str | Path]:
        return _flink_job(job, table, timing, self.heap_mib)

    def commits(self, table: Path) -> int:
        return int((table / "snapshot" / "LATEST").read_text())

    def checksum(self, job: Job, table: Path) -> Checksum:
        """Nothing is compacted, so the data files are the table, provided all are committed."""
        files = list(table.glob("bucket-*/*.parquet"))
        self.check_committed(table, files)
        return checksum_of_files(files, KEY if job.is_keyed else (), ORDERING)

    def check_committed(self, table: Path, files: list[Path]) -> None:
        snapshot = json.loads((table / "snapshot" / f"snapshot-{self.commits(table)}").read_text())
        if snapshot["totalRecordCount"] != sum(pq.read_metadata(file).num_rows for file in files):
            raise SystemExit(f"{table} has data files that its last snapshot does not count")


@dataclass(frozen=True)
class WeirOnFlink(HudiFormat):
    def command(self, job: Job, table: Path, timing: Path) -> list[str | Path]:
        return [*_flink_job(job, table, timing, HEAP_MIB, is_weir=True), *job.files]


def _flink_job(
    job: Job, table: Path, timing: Path, heap_mib: int, *, is_weir: bool = False
) -> list[str | Path]:
    schema = pq.read_schema(job.files[0])
    settings: dict[str, object] = {
        "weir": is_weir,
        "table": table,
        "timing": timing,
        "tasks": TASKS,
        "commit.rows": job.rows_per_commit,
        "columns": ";".join(f"{column.name} {sql_type(column.type)}" for column in schema),
    }
    if job.is_keyed:
        settings |= {"key": ",".join(KEY), "ordering": ORDERING, "buckets": BUCKETS}
    return flink_program("FlinkJob", heap_mib, settings)


def flink_program(name: str, heap_mib: int, settings: dict[str, object]) -> list[str | Path]:
    jars = ("flink-job", "flink-1.20.5/pyflink/lib/*", "paimon-1.3.1/*", str(tools.connector_jar()))
    packages = ("java.lang", "java.util", "java.nio", "sun.nio.ch")
    return [
        tools.jdk_program("java"),
        *[f"-Xms{heap_mib}m", f"-Xmx{heap_mib}m", "-XX:+UseParallelGC"],
        *[f"--add-opens=java.base/{package}=ALL-UNNAMED" for package in packages],
        *[f"-Dbench.{name}={value}" for name, value in settings.items()],
        *["--class-path", os.pathsep.join(str(tools.TOOLS / jar) for jar in jars)],
        name,
    ]


def _python_peer(peer: str, job: Job, table: Path, timing: Path) -> list[str | Path]:
    module = f"weir_bench.{peer}_job"
    return [sys.executable, "-m", module, job.name, table, timing, *job.files]


def sql_type(type_: pa.DataType) -> str:
    if pa.types.is_decimal(type_):
        return f"DECIMAL({type_.precision},{type_.scale})"
    return {pa.int32(): "INT", pa.int64(): "BIGINT", pa.date32(): "DATE", pa.string(): "STRING"}[
        type_
    ]
