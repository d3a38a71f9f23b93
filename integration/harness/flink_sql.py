"""The tables of the Flink tests."""

from collections.abc import Iterable, Mapping

from harness.flink import with_clause
from harness.kafka import Topic
from harness.minio import PASSWORD, REGION, USER, Minio
from harness.rows import Row, canonical

Options = Mapping[str, object]
ORDERS = "id BIGINT, version BIGINT, region STRING"
KEYED_ORDERS = f"{ORDERS}, PRIMARY KEY (id) NOT ENFORCED"
MOR = {"table.type": "MERGE_ON_READ"}
BUCKETS = {"index.type": "BUCKET"}
ORDERED = {"ordering.fields": "version"}
BATCH = {"execution.runtime-mode": "BATCH"}
# Several sinks in one slot would need more managed memory than a stock task manager has.
SMALL = {"write.buffer.memory.type": "ON_HEAP", "write.task.max.size": 64}
FOLLOWING = {"read.streaming.enabled": "true", "read.streaming.check-interval": 0.1}
FROM_START = FOLLOWING | {"read.start-commit": "earliest"}
RESTARTS = {
    "restart-strategy.type": "fixed-delay",
    "restart-strategy.fixed-delay.attempts": 100,
    "restart-strategy.fixed-delay.delay": "200 ms",
}


def sink(
    path: object,
    columns: str = ORDERS,
    options: Options | None = None,
    *,
    by: str | None = "region",
    name: str = "sink",
) -> str:
    partitions = f"PARTITIONED BY ({by})" if by else ""
    settings = {"connector": "weir", "path": path, **(options or {})}
    return f"CREATE TABLE {name} ({columns}) {partitions} {with_clause(settings)}"


def numbers(count: int, rows_a_second: int = 1_000_000) -> str:
    """The table `numbers`, whose `n` goes from 0."""
    settings = {"connector": "datagen", "rows-per-second": rows_a_second, "number-of-rows": count}
    settings |= {"fields.n.kind": "sequence", "fields.n.start": 0, "fields.n.end": count - 1}
    return f"CREATE TABLE numbers (n BIGINT) {with_clause(settings)}"


def source(topic: Topic, columns: str = ORDERS, options: Options | None = None) -> str:
    settings = {
        "connector": "kafka",
        "topic": topic.name,
        "properties.bootstrap.servers": topic.broker.address,
        "properties.group.id": topic.name,
        "scan.startup.mode": "earliest-offset",
        "format": "json",
        **(options or {}),
    }
    return f"CREATE TABLE source ({columns}) {with_clause(settings)}"


def s3a(minio: Minio) -> dict[str, object]:
    """As a job of Hudi's connector has them."""
    settings = {"endpoint": f"127.0.0.1:{minio.port}", "connection.ssl.enabled": "false"}
    settings |= {"access.key": USER, "secret.key": PASSWORD, "endpoint.region": REGION}
    return {f"hadoop.fs.s3a.{name}": value for name, value in settings.items()} | {
        "hadoop.fs.s3a.path.style.access": "true"
    }


def in_one_job(*inserts: str) -> str:
    return f"EXECUTE STATEMENT SET BEGIN {'; '.join(inserts)}; END"


def orders(numbers_: Iterable[int], keys: int = 10**9) -> list[Row]:
    """Each version of a key is in another region."""
    return [{"id": n % keys, "version": n, "region": f"r{n % 7 % 3}"} for n in numbers_]


def latest(rows: Iterable[Row]) -> list[Row]:
    return canonical(
        {row["id"]: row for row in sorted(rows, key=lambda it: it["version"])}.values()
    )
