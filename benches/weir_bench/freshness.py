"""How soon a message on Kafka comes out of `weir read --follow`, through a MOR table on MinIO."""

import json
import statistics
import subprocess
import threading
import time
from pathlib import Path

from harness import tools
from harness.kafka import Topic, running_broker
from harness.minio import BUCKET, running_minio
from harness.weir import Weir, options
from weir_bench.layout import BUCKETS
from weir_bench.measure import emptied
from weir_bench.report import Table, verdict

_RATE = 10_000
_STEPS_A_SECOND = 100
_KEYS = 200_000
_TARGET_SECONDS = 2
# The target is for when rows can be read, to which the follower's default would add up to a second.
_FOLLOWER = {"read.start-commit": "earliest", "read.streaming.check-interval": 0.1}


def run(work: Path, scale: float) -> None:
    seconds = max(10, int(60 * scale))
    folder, table = emptied(work / "freshness"), f"s3://{BUCKET}/clicks"
    weir = Weir(folder)
    with running_minio(folder), running_broker(folder) as broker:
        topic = Topic(broker, BUCKETS)
        topic.send([_record(-1)])
        flags = ("--key", "id", "--type", "mor", "--buckets", str(BUCKETS), "--commit-every", "1s")
        follow = [
            "read",
            table,
            "--follow",
            "--format",
            "csv",
            "--columns",
            "sent",
            "--limit",
            str(seconds * _RATE + 1),
        ]
        try:
            writer = weir.start("write", table, topic.url, *flags)
            writer.wait_for(lambda: weir.values(table, "id"), "the table")
            command = [str(tools.weir_binary()), *follow, *options(_FOLLOWER)]
            with subprocess.Popen(command, stdout=subprocess.PIPE) as reader:
                assert reader.stdout
                _header, _first = reader.stdout.readline(), reader.stdout.readline()
                threading.Thread(target=_produce, args=(topic, seconds), daemon=True).start()
                watchdog = threading.Timer(3 * seconds, reader.kill)
                watchdog.start()
                delays = [time.time() - float(line.partition(b",")[0]) for line in reader.stdout]
                watchdog.cancel()
        finally:
            weir.kill_all()
    if len(delays) != seconds * _RATE:
        raise SystemExit(f"{len(delays)} of {seconds * _RATE} rows have come out: {writer}")
    percentiles = statistics.quantiles(delays, n=100)
    report = Table(
        f"{_RATE:,} rows a second for {seconds} s, with a commit every second.",
        "Median, s",
        "99th, s",
        "Most, s",
        "Verdict",
    )
    report.row(
        percentiles[49], percentiles[98], max(delays), verdict(percentiles[98] <= _TARGET_SECONDS)
    )


def _record(number: int) -> bytes:
    page = f"/products/{number * 7919 % 100_003}?from=search"
    return json.dumps({"id": number % _KEYS, "sent": time.time(), "page": page}).encode()


def _produce(topic: Topic, seconds: int) -> None:
    producer, start, step_rows = topic.producer(), time.monotonic(), _RATE // _STEPS_A_SECOND
    for step in range(seconds * _STEPS_A_SECOND):
        time.sleep(max(0, start + step / _STEPS_A_SECOND - time.monotonic()))
        for number in range(step * step_rows, (step + 1) * step_rows):
            producer.produce(topic.name, _record(number))
        producer.poll(0)
    producer.flush()
