"""An Avro topic into MOR, against `arrow-avro` decoding its messages alone."""

import io
import json
import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import median

import fastavro
import pyarrow.parquet as pq

from harness import tools
from harness.kafka import Topic, running_broker
from harness.registry import framed, running_registry
from weir_bench.json_input import avro_schema
from weir_bench.layout import TASKS
from weir_bench.measure import ROUNDS, emptied, measure, median_run, metered, spread
from weir_bench.report import Table, verdict
from weir_bench.workload import Job, Workload
from weir_bench.writers import Weir

_TARGET = 0.6
_PARTITIONS = 4
_TASK_MIB = 256
_CEILING_MIB = TASKS * _TASK_MIB + 64


@dataclass(frozen=True)
class FromTopic(Weir):
    """Reads the topic that has the job's rows, in place of its files."""

    source: tuple[str, ...] = ()

    def command(self, job: Job, table: Path, timing: Path) -> list[str | Path]:
        command = [part for part in super().command(job, table, timing) if part not in job.files]
        return [*command, *self.source, "--until-caught-up"]


def run(workload: Workload, scale: float) -> None:
    job = replace(workload.jobs(scale)["append"], name="upsert")
    folder = emptied(workload.folder / "avro")
    schema = folder / "lineitem.avsc"
    schema.write_text(avro_schema(job.files[0]))
    files = [folder / f"{file.stem}.messages" for file in job.files]
    peer = [tools.weir_binary().parent / "examples" / "arrow_avro", schema, *files]
    with running_broker(emptied(folder / "kafka")) as broker, running_registry() as registry:
        topic, schema_id = Topic(broker, _PARTITIONS), registry.id_of(schema.read_text())
        for rows, file in zip(job.files, files, strict=True):
            messages = _messages(rows, schema, schema_id)
            file.write_bytes(b"".join(messages))
            topic.send(messages, topic.producer(linger_ms=50))
        weir = FromTopic({"write.task.max.size": _TASK_MIB}, source=(topic.url, *registry.flags))
        alone, loads = [], []
        for _ in range(ROUNDS):
            alone.append(metered(peer, folder))
            if int((folder / "log").read_text()) != job.rows:
                raise SystemExit("arrow-avro has not decoded every row")
            loads.append(measure(weir, job, folder / "weir"))
    shutil.rmtree(folder)

    decoded, loaded = sorted(alone)[ROUNDS // 2], median_run(loads)
    title = f"{job.rows:,} Avro messages in {_PARTITIONS} partitions, into MOR."
    report = Table(title, "Reader".ljust(10), "Rows/s", "CPU, s", "Peak, MiB")
    report.row("arrow-avro", job.rows / decoded.seconds, decoded.cpu_seconds, decoded.peak_mib)
    report.row("weir", loaded.rows_a_second, loaded.cpu_seconds, loaded.peak_mib)
    rounds = zip(loads, alone, strict=True)
    ratios = [load.rows_a_second * decoding.seconds / job.rows for load, decoding in rounds]
    is_met = median(ratios) >= _TARGET
    print(f"\n{spread(ratios)} of arrow-avro. At least {_TARGET}: {verdict(is_met)}")
    peak = max(it.peak_mib for it in loads)
    print(f"A peak of {peak:.0f} MiB. At most {_CEILING_MIB}: {verdict(peak <= _CEILING_MIB)}")


def _messages(rows: Path, schema: Path, schema_id: int) -> list[bytes]:
    parsed, messages = fastavro.parse_schema(json.loads(schema.read_text())), []
    for row in pq.read_table(rows).to_pylist():
        payload = io.BytesIO()
        fastavro.schemaless_writer(payload, parsed, row)
        messages.append(framed(schema_id, payload.getvalue()))
    return messages
