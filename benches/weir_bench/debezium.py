"""Debezium's JSON with its schemas into MOR, against DuckDB parsing the events alone."""

import json
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow.parquet as pq

from weir_bench.json_input import SOURCE, as_sent
from weir_bench.measure import Result, compare, emptied, measure, metered
from weir_bench.workload import Job, Workload, derived, rows_of
from weir_bench.writers import Weir

# An event has about 6 KB, so a twentieth of the rows make 2 GB.
_SHARE = 20
_TYPES: dict[str, dict[str, object]] = {
    "int32": {"type": "int32"},
    "int64": {"type": "int64"},
    "string": {"type": "string"},
    "date32[day]": {"type": "int32", "name": "io.debezium.time.Date", "version": 1},
    "decimal128(15, 2)": {
        "type": "bytes",
        "name": "org.apache.kafka.connect.data.Decimal",
        "version": 1,
        "parameters": {"scale": "2", "connect.decimal.precision": "15"},
    },
}
# It reads the types from the first events, and then every value of each event's row.
_PARSE = """
import duckdb, pathlib, sys, time
database, start = duckdb.connect().execute("set enable_progress_bar = false"), time.perf_counter()
query = "select count(*), sum(hash(payload.after)) from read_json($files)"
print(database.execute(query, {"files": sys.argv[1:]}).fetchall()[0][0])
pathlib.Path("timing").write_text(str(time.perf_counter() - start))
"""


@dataclass(frozen=True)
class _FromEvents(Weir):
    def command(self, job: Job, table: Path, timing: Path) -> list[str | Path]:
        events = {file: _events_of(file) for file in job.files}
        command = [events.get(Path(part), part) for part in super().command(job, table, timing)]
        return [*command, "--format", "debezium-json"]


def run(workload: Workload, scale: float) -> None:
    job = replace(workload.jobs(scale / _SHARE)["append"], name="upsert")
    folder, files = workload.folder / "debezium", [_events_of(file) for file in job.files]

    def parse() -> Result:
        usage = metered([sys.executable, "-c", _PARSE, *files], emptied(folder))
        if int((folder / "log").read_text()) != job.rows:
            raise SystemExit("DuckDB has not parsed every event")
        return Result(job.rows / usage.seconds, usage.cpu_seconds, usage.peak_mib, 0, 0, 0)

    writer = _FromEvents(has_buckets=False, has_defaults=True, commit_each_file=False)
    compare(
        f"{job.rows:,} events of {sum(it.stat().st_size for it in files) // job.rows:,} bytes.",
        {"weir": partial(measure, writer, job, folder), "DuckDB": parse},
        1,
    )


def _events_of(file: Path) -> Path:
    schema = json.dumps(_schema(file), separators=(",", ":"))
    payload = f"""{{'before': null, 'after': struct_pack({as_sent(file)}), 'source': {SOURCE},
        'transaction': null, 'op': 'c', 'ts_ms': 1798221061429 + ts}}"""
    query = f"select '{schema}'::json as schema, {payload} as payload from {rows_of(file)}"
    return derived(file.with_suffix(".events"), query, "json")


def _schema(file: Path) -> dict[str, object]:
    """The schema of the envelope, as PostgreSQL's connector sends it."""

    def fields(kind: str, names: str) -> list[dict[str, object]]:
        return [{"type": kind, "optional": True, "field": name} for name in names.split()]

    def struct(name: str, members: list[dict[str, object]]) -> dict[str, object]:
        return {"type": "struct", "fields": members, "optional": True, "name": name}

    columns = [
        _TYPES[str(it.type)] | {"optional": False, "field": it.name} for it in pq.read_schema(file)
    ]
    row = struct("shop.public.lineitem.Value", columns)
    source = fields("string", "version connector name snapshot db sequence schema table origin")
    source += fields("int64", "ts_ms ts_us ts_ns txId lsn xmin origin_lsn")
    transaction = fields("string", "id") + fields("int64", "total_order data_collection_order")
    envelope = [
        row | {"field": "before"},
        row | {"field": "after"},
        struct("io.debezium.connector.postgresql.Source", source) | {"field": "source"},
        struct("event.block", transaction) | {"field": "transaction"},
        *fields("string", "op"),
        *fields("int64", "ts_ms ts_us ts_ns"),
    ]
    return struct("shop.public.lineitem.Envelope", envelope) | {"optional": False}
