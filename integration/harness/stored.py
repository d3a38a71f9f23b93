"""Jobs in two rounds: a release ran the first and left an archive, and the tests run the second.

`python -m harness.stored ARCHIVE` makes one. The first round must never change.
"""

import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from harness import debezium
from harness.flink import Cluster, running_cluster
from harness.flink_sql import latest, orders, sink, source
from harness.kafka import Broker, Topic, running_broker
from harness.rows import Row, canonical
from harness.weir import Argument, Weir, options

# Positions, Flink's operator ids and Hudi's plans hold absolute paths.
HOME = Path("/tmp/weir-stored")
_ROWS_A_ROUND = 40
_KEYS = 50
_SHORT_MEMORY = {"clean.retain_commits": 2, "archive.min_commits": 3, "archive.max_commits": 4}
OFTEN = ("--commit-rows", "5", *options(dict(_SHORT_MEMORY)))


@contextmanager
def empty_home() -> Iterator[None]:
    shutil.rmtree(HOME, ignore_errors=True)
    HOME.mkdir()
    yield
    shutil.rmtree(HOME)


def orders_of(rounds: int) -> list[Row]:
    return orders(range(rounds * _ROWS_A_ROUND), _KEYS)


def growing_csv(name: str, rounds: int, bad_line: str = "") -> Path:
    lines = ["{id},{version},{region}\n".format(**row) for row in orders_of(rounds)]
    lines.insert(10, bad_line)
    (file := HOME / name).write_text("id,version,region\n" + "".join(lines))
    return file


@contextmanager
def _topic(broker: Broker, name: str, rounds: int) -> Iterator[Topic]:
    """The stored positions fix its name, so it is deleted before the next format needs that."""
    topic = Topic(broker, name=name)
    topic.send(orders_of(rounds), timestamp=1_700_000_000_000)
    yield topic
    topic.delete()


def from_file(weir: Weir, _: Broker, rounds: int) -> list[Row]:
    """Append-only, and so clustered, with a dead letter."""
    file = growing_csv("appended.csv", rounds, "1,2,3,too many\n")
    weir.run("write", HOME / "from_file", file, *OFTEN, "--dead-letters", HOME / "letters")
    return canonical(orders_of(rounds))


def from_kafka(weir: Weir, broker: Broker, rounds: int) -> list[Row]:
    with _topic(broker, "stored", rounds) as topic:
        flags = (*OFTEN, "--until-caught-up", "--start", "0:3")
        weir.run("write", HOME / "from_kafka", topic.url, *flags)
    return canonical(orders_of(rounds)[3:])


def indexed(weir: Weir, _: Broker, rounds: int) -> list[Row]:
    """MOR with the state index and its cache. Rows change partition."""
    flags: list[Argument] = [*OFTEN, *options({"state.local-dir": HOME / "cache"})]
    if rounds == 1:
        flags += [
            "--type",
            "mor",
            "--key",
            "id",
            "--order-by",
            "version",
            "--partition-by",
            "region",
        ]
    weir.run("write", HOME / "indexed", growing_csv("indexed.csv", rounds), *flags)
    return latest(orders_of(rounds))


def mirrored(weir: Weir, _: Broker, rounds: int) -> list[Row]:
    """COW with buckets. Later events win, though format 1 was given `--epoch 2` at first."""
    rows = orders_of(rounds)[-_ROWS_A_ROUND:]
    events = weir.lines(debezium.event("u", row["version"], row) for row in rows)
    weir.run("write", HOME / "mirrored", events, *debezium.FLAGS, *OFTEN)
    return latest(orders_of(rounds))


def on_flink(weir: Weir, broker: Broker, flink: Cluster, rounds: int) -> list[Row]:
    table, savepoint = HOME / "on_flink", HOME / "savepoint"
    with _topic(broker, "stored-for-flink", rounds) as topic:
        job = flink.submit(
            source(topic),
            sink(table),
            "INSERT INTO sink SELECT * FROM source",
            settings={"execution.state-recovery.path": savepoint.as_uri()} if rounds > 1 else {},
        )
        job.wait_for(lambda: len(weir.values(table, "id")) >= len(orders_of(rounds)), "the rows")
        taken = job.stop_with_savepoint()
    if rounds == 1:
        shutil.copytree(taken.removeprefix("file:"), savepoint)
    return canonical(orders_of(rounds))


COMMANDS = (from_file, from_kafka, indexed, mirrored)


def make_archive(
    archive: str,
    commands: Iterable[Callable[[Weir, Broker, int], object]],
    flink_job: Callable[[Weir, Broker, Cluster, int], object],
) -> None:
    """Runs the first round of each job, and packs what they have stored."""
    with tempfile.TemporaryDirectory() as folder:
        scratch, weir = Path(folder), Weir(Path(folder))
        (scratch / "flink").mkdir()
        with empty_home(), running_broker(scratch) as broker:
            for command in commands:
                command(weir, broker, 1)
            with running_cluster(scratch / "flink") as flink:
                flink.wait_until_idle()
                flink_job(weir, broker, flink, 1)
            with tarfile.open(archive, "x:xz") as packed:
                packed.add(HOME, ".")


if __name__ == "__main__":
    make_archive(sys.argv[1], COMMANDS, on_flink)
