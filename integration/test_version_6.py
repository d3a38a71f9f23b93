"""Table version 6, judged by Hudi 0.x and 1.2, and the tables that Hudi 0.x has written."""

import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from harness import flink_tables, hudi_rs, table_files
from harness.events import FLAGS, events, events_model, flag_deleted
from harness.matrix import usually
from harness.model import Model
from harness.registry import record
from harness.rows import DELETE_FLAG, canonical, from_arrow
from harness.spark_tables import COW, METADATA_TABLE, MOR, ORDERING, TYPE
from harness.upkeep import MOR_FLAGS, NO_SERVICES, plan_only, status, version
from harness.weir import options
from test_rollback import LATER, LOAD, age_heartbeats, fail_a_write, rows_after

SIX = ("--table-version", "6")
STATE_INDEX = FLAGS[:-2]
KINDS = {
    "append-only": ("--partition-by", "p"),
    "cow": ("--type", "cow", *STATE_INDEX),
    "mor-buckets": MOR_FLAGS,
    "mor": ("--type", "mor", *STATE_INDEX),
}
SHORT_RETENTION = options(
    {"clean.retain_commits": 3, "archive.min_commits": 4, "archive.max_commits": 6}
)
BUSY_SERVICES = SHORT_RETENTION + options(
    {"compaction.delta_commits": 3, "clustering.delta_commits": 5}
)
JAVA_SERVICES = {
    "hoodie.compact.inline": "true",
    "hoodie.compact.inline.max.delta.commits": "1",
    "hoodie.cleaner.commits.retained": "1",
    "hoodie.keep.min.commits": "2",
    "hoodie.keep.max.commits": "3",
    "hoodie.commits.archival.batch": "1",
}
NAMED = {"hoodie.table.name": "events"}
PRECOMBINE = "hoodie.datasource.write.precombine.field"
PAYLOAD = "hoodie.datasource.write.payload.class"
BY_ORDERING = {PAYLOAD: "org.apache.hudi.common.model.DefaultHoodieRecordPayload"}


def for_old_hudi(settings):
    return {PRECOMBINE if key == ORDERING else key: value for key, value in settings.items()}


@pytest.fixture
def expect(weir, spark, old_spark):
    def check(table, rows, *, with_hudi_rs=False):
        assert weir.read(table) == rows, "weir"
        assert old_spark.read(table) == rows, "Hudi 0.x"
        assert spark.read(table) == rows, "Hudi 1.2"
        assert not with_hudi_rs or hudi_rs.read(table) == rows, "hudi-rs"
        assert table_files.stored_version(table) == 6

    return check


def changes(seed, count, *, with_deletes=True):
    """Upserts and deletes of 40 keys, of which many come late."""
    chance = random.Random(seed)
    keys = [chance.randrange(40) for _ in range(count)]
    rows = events(
        *[
            (f"k{key}", seed * 1000 + n + chance.randrange(60), "xy"[key % 2], f"row {n}")
            for n, key in enumerate(keys)
        ]
    )
    return flag_deleted(rows, *chance.sample(range(count), count // 5)) if with_deletes else rows


@pytest.mark.parametrize("kind", usually(KINDS, "mor"))
def test_every_reader_follows_hundreds_of_commits(weir, old_spark, spark, expect, table, kind):
    is_keyed = kind != "append-only"
    model = events_model() if is_keyed else Model()

    def write(rows, *flags):
        weir.write(table, rows, *flags)
        model.write(rows)

    first = changes(0, 600, with_deletes=is_keyed)
    write(first, *SIX, *KINDS[kind], *BUSY_SERVICES, "--commit-rows", "3")
    assert list((table / ".hoodie" / "archived").iterdir())
    expect(table, model.rows(), with_hudi_rs=True)
    if kind.startswith("mor"):
        write(changes(1, 30), *NO_SERVICES)
        plan_only(weir, table)
        write(changes(2, 30), *NO_SERVICES, "--commit-rows", "10")
        assert [it.action for it in table_files.pending(table)] == ["compaction"]
        expect(table, model.rows())

    # Spark's index cannot see the keys in logs. With buckets, it runs the pending plan.
    if kind == "mor":
        weir.run("compact", table, "--schedule")
    before = set(table_files.data_files(table)), set((table / ".hoodie" / "archived").iterdir())
    services = JAVA_SERVICES | {"hoodie.compact.inline": str(kind.startswith("mor")).lower()}
    old_spark.write(table, version(5000), NAMED | services)
    model.write(version(5000))
    assert not table_files.pending(table)
    assert not is_keyed or before[0] - set(table_files.data_files(table))
    assert before[1] < set((table / ".hoodie" / "archived").iterdir())
    if kind == "mor-buckets":
        spark.upsert(table, version(5001, range(6)))
        model.write(version(5001, range(6)))
    write(changes(6, 60, with_deletes=is_keyed), "--commit-rows", "3")
    weir.run("verify", table)
    expect(table, model.rows(), with_hudi_rs=True)


@pytest.mark.parametrize("spell", [int, "{:+03}".format, Decimal], ids=["long", "text", "decimal"])
def test_deletes_give_the_same_rows_in_every_release(weir, old_spark, expect, table, spell):
    """Each key has a row in a base file, and then up to two changes. A negative one is a delete."""
    histories = {"late": [10, -5], "kept": [10, -20, 15], "passed": [10, 20, -15]}
    histories |= {"back": [10, -20, 30], "tie": [10, -10], "gone": [10, 20, -30]}
    model = Model(["id"], ["ts"])
    for step in range(3):
        steps = {key: it[step] for key, it in histories.items() if step < len(it)}
        rows = pa.table({"id": list(steps), "ts": [spell(abs(it)) for it in steps.values()]})
        rows = rows.append_column(DELETE_FLAG, [[it < 0 for it in steps.values()]])
        flags = ("--type", "mor", "--key", "id", "--order-by", "ts", "--buckets", "1")
        weir.write(table, rows, *SIX, *flags, *NO_SERVICES)
        model.write(rows)
        if step == 0:
            weir.run("compact", table, "--schedule")
    assert [row["id"] for row in model.rows()] == ["back", "late", "passed"]
    expect(table, model.rows(), with_hudi_rs=True)
    old_spark.compact(table)
    assert old_spark.read_optimized(table) == weir.read(table) == model.rows()


def test_a_plan_from_beside_a_live_job_loses_nothing(weir, expect, table):
    model, rows = events_model(), changes(0, 400)
    flags = (*SIX, *MOR_FLAGS, *NO_SERVICES, "--format", "jsonl", "--commit-every", "50ms")
    job, plans = weir.start("write", table, "-", *flags), 0
    for part in rows.to_batches(20):
        job.feed("".join(json.dumps(it) + "\n" for it in part.to_pylist()))
        job.wait_for(lambda: table_files.commits(table), "a commit")
        weir.run("compact", table, "--schedule")
        plans = sum(it.action == "commit" for it in table_files.commits(table))
    job.process.stdin.close()
    job.ends_with(0)
    model.write(rows)
    assert plans >= 3
    expect(table, model.rows())


@pytest.mark.parametrize("table_type", ["cow", "mor"])
def test_old_hudi_rolls_back_a_failed_write(weir, old_spark, expect, table, table_type):
    failed = fail_a_write(weir, table, "DIRECT", *SIX, "--type", table_type)
    assert old_spark.read(table) == rows_after(LOAD)
    age_heartbeats(table)

    old_spark.write(table, LATER, NAMED)

    assert failed not in [it.instant for it in table_files.timeline(table)]
    again = events(("a", 4, "p01", "again"), ("a", 4, "p02", "again"))
    weir.write(table, again)
    expect(table, rows_after(LOAD, LATER, again))
    # Hudi leaves the failed logs in place, and archival must not bring them to life.
    later = events(*[("a", 5 + n, "p00", "last") for n in range(12)])
    weir.write(table, later, "--commit-rows", "1", *SHORT_RETENTION)
    expect(table, rows_after(LOAD, LATER, again, later))


@pytest.mark.parametrize(
    ("rows", "flags", "named"),
    [
        (version(1), ("--key", "id", "--order-by", "ts,v", *SIX), "only one field"),
        (pa.table({"at": [datetime(2031, 3, 4)]}), SIX, "`at`"),
        (version(1), ("--table-version", "8"), "6 or 9"),
    ],
)
def test_what_the_version_cannot_hold_is_refused(weir, table, rows, flags, named):
    assert named in weir.start("write", table, weir.input(rows), *flags).ends_with(1, 2).stderr
    assert not table.exists()


def test_wider_numbers_stay_readable(weir, expect, table):
    narrow = {"n": pa.int32(), "f": pa.float32(), "d": pa.decimal128(5, 1)}
    wide = {"n": pa.int64(), "f": pa.float64(), "d": pa.decimal128(25, 1)}
    model = Model(["id"])
    for keys, types in (("ab", narrow), ("ab", narrow), ("a", wide)):
        rows = [{"id": key, "n": model.writes, "f": 1.5, "d": Decimal("2.5")} for key in keys]
        rows = pa.Table.from_pylist(rows, pa.schema({"id": pa.string(), **types}))
        weir.write(table, rows, *SIX, "--type", "mor", "--key", "id")
        model.write(rows)
    assert weir.schema(table).field("n").type == pa.int64()
    expect(table, model.rows())


def test_hudi_upgrades_a_table_that_has_an_archive(weir, spark, readers, table):
    rows = changes(0, 30, with_deletes=False)
    weir.write(table, rows, *SIX, *KINDS["cow"], *SHORT_RETENTION, "--commit-rows", "2")
    properties = table / ".hoodie" / "hoodie.properties"
    pins = ("hoodie.write.table.version", "hoodie.write.auto.upgrade")
    lines = properties.read_text().splitlines(keepends=True)
    properties.write_text("".join(it for it in lines if not it.startswith(pins)))

    spark.sql(f"create table upgraded using hudi location '{table}'")
    spark.sql("call upgrade_table(table => 'upgraded', to_version => 'NINE')")

    weir.run("adopt", table)
    weir.write(table, version(999, range(3)))
    assert table_files.stored_version(table) == 9
    readers.expect(table, rows_after(rows, version(999, range(3))))


def test_logs_that_releases_read_differently_are_compacted_first(weir, old_spark, table):
    settings = for_old_hudi(MOR) | BY_ORDERING | {"hoodie.index.type": "INMEMORY"}
    # The first write fails, and its logs stay.
    old_spark.write(table, flag_deleted(version(1, range(2))), settings)
    (table / ".hoodie" / f"{table_files.commits(table)[0].instant}.deltacommit").unlink()
    settings |= {"hoodie.index.type": "SIMPLE", "hoodie.rollback.using.markers": "false"}
    old_spark.write(table, flag_deleted(version(10, range(2))), settings)
    old_spark.write(table, flag_deleted(version(5, range(1)), 0), settings)
    before = old_spark.read(table)

    assert "compact the table" in weir.start("adopt", table).ends_with(1).stderr
    old_spark.compact(table)
    weir.run("adopt", table)
    assert [row["id"] for row in weir.read(table)] == [row["id"] for row in before] == ["k1"]


def test_a_table_keeps_its_version(weir, table):
    weir.write(table, version(1), *SIX)
    failure = weir.start("write", table, weir.input(version(2)), "--table-version", "9")
    assert "--table-version" in failure.ends_with(1, 2).stderr
    weir.write(table, version(3))
    assert table_files.stored_version(table) == 6


def test_a_follower_gets_every_commit_once(weir, table):
    weir.write(table, version(0, range(2)), *SIX)
    start = options({"read.start-commit": "earliest"})
    follower = weir.start("read", table, "--follow", "--format", "jsonl", *start)
    follower.wait_for(lambda: follower.stdout.count("\n") == 2, "the first rows")
    weir.write(
        table, version(1, range(30)), "--commit-rows", "2", "-o", "clustering.delta_commits=3"
    )
    follower.wait_for(lambda: follower.stdout.count("\n") >= 32, "all rows")
    rows = [json.loads(line) for line in follower.stdout.splitlines()]
    assert not any(row.pop(DELETE_FLAG) for row in rows)
    assert canonical(rows) == weir.read(table)


def test_a_table_of_old_hudi_with_a_rollback_and_an_archive(weir, old_spark, expect, table):
    model, settings = events_model(), for_old_hudi(MOR) | BY_ORDERING
    settings |= JAVA_SERVICES | {"hoodie.compact.inline.max.delta.commits": "3"}
    settings |= {"hoodie.rollback.using.markers": "false"}
    for ts in range(1, 7):
        old_spark.write(table, version(ts, range(ts, ts + 6)), settings)
        model.write(version(ts, range(ts, ts + 6)))
    settings |= {"hoodie.compact.inline": "false"}
    old_spark.write(table, version(99, range(8)), settings)
    (table / ".hoodie" / f"{table_files.commits(table)[-1].instant}.deltacommit").unlink()
    assert weir.read(table) == model.rows()
    old_spark.write(table, version(7, range(4)), settings)
    model.write(version(7, range(4)))
    assert "command" in table_files.log_block_types(table)
    assert list((table / ".hoodie" / "archived").iterdir())

    assert weir.read(table) == model.rows()
    assert status(weir, table)["log_files"]["files"] > 0
    weir.run("adopt", table)
    weir.write(table, changes(0, 20), *NO_SERVICES)
    model.write(changes(0, 20))
    expect(table, model.rows())
    weir.run("compact", table, "--schedule")
    assert old_spark.read_optimized(table) == model.rows()
    weir.write(table, changes(1, 60), "--commit-rows", "3", *BUSY_SERVICES)
    model.write(changes(1, 60))
    expect(table, model.rows())


def test_a_table_with_old_hudi_s_defaults_goes_on_from_streamer_s_offsets(
    weir, old_spark, expect, table, topic
):
    loaded, new = version(1, range(4)), version(2, range(2, 6))
    topic.send([*version(9, range(4)).to_pylist(), *new.to_pylist()])
    settings = {key: value for key, value in for_old_hudi(COW).items() if key != METADATA_TABLE}
    # Streamer is not among the tests' programs, so Spark stores its checkpoint.
    settings |= {"hoodie.datasource.write.commitmeta.key.prefix": "deltastreamer."}
    old_spark.write(table, loaded, settings | {"deltastreamer.checkpoint.key": f"{topic.name},0:4"})
    # Hudi 0.14 stores this class by default.
    overwrite = "org.apache.hudi.common.model.OverwriteWithLatestAvroPayload"
    table_files.add_properties(table, {"hoodie.compaction.payload.class": overwrite})

    assert "--order-by ts" in weir.start("adopt", table).ends_with(1, 2).stderr
    weir.run("adopt", table, "--order-by", "ts")
    for _ in range(2):
        weir.run("write", table, topic.url, "--until-caught-up", "--start", "earliest")
    assert weir.read(table) == from_arrow(pa.concat_tables([loaded.slice(0, 2), new]))

    # Streamer has another turn.
    topic.send(version(9, range(2)).to_pylist())
    settings |= {"deltastreamer.checkpoint.key": f"{topic.name},0:10", METADATA_TABLE: "false"}
    old_spark.write(table, version(3, range(2)), settings)
    weir.run("write", table, topic.url, "--until-caught-up")
    expect(table, from_arrow(pa.concat_tables([version(3, range(2)), new])))


@pytest.mark.parametrize(
    ("kind", "number"), [("COPY_ON_WRITE", 8), ("MERGE_ON_READ", 8), ("MERGE_ON_READ", 6)]
)
def test_an_older_version_from_hudi_1_stays_so(weir, spark, readers, table, kind, number):
    model, settings = events_model(), for_old_hudi(MOR) | {TYPE: kind}
    settings |= {"hoodie.write.table.version": str(number)}
    for ts in (1, 2):
        spark.write(table, version(ts), settings)
        model.write(version(ts))
    assert weir.read(table) == model.rows()
    weir.run("adopt", table)
    weir.write(table, changes(0, 60), "--commit-rows", "3", *BUSY_SERVICES)
    assert list((table / ".hoodie").glob("**/history/*"))
    weir.run("compact", table, "--schedule")
    spark.upsert(table, version(999, range(3)))
    for rows in (changes(0, 60), version(999, range(3))):
        model.write(rows)
    readers.expect(table, model.rows())
    assert table_files.stored_version(table) == number


EVENING = datetime(2031, 3, 4, 23, 30, tzinfo=UTC)
MILLIS = int(EVENING.timestamp()) * 1000


@pytest.mark.parametrize(
    ("values", "settings", "folders"),
    [
        (
            [MILLIS, MILLIS + 86_400_000],
            {"timestamp.type": "EPOCHMILLISECONDS", "timezone": "GMT+8:00"},
            {"2031/03/05", "2031/03/06"},
        ),
        (
            ["04.03.2031 23:30", "05.03.2031 00:30"],
            {"timestamp.type": "DATE_STRING", "input.dateformat": "dd.MM.yyyy HH:mm"},
            {"2031/03/04", "2031/03/05"},
        ),
        (
            ["2031-03-04T12:00-0500", "2031-03-05T23:30-0500"],
            {"timestamp.type": "DATE_STRING", "input.dateformat": "yyyy-MM-dd'T'HH:mmZ"},
            {"2031/03/04", "2031/03/05"},
        ),
        (
            ["2031-03-04 12", "2031-03-05 03"],
            {"timestamp.type": "DATE_STRING", "input.dateformat": "yyyy-MM-dd HH"}
            | {"input.timezone": "Asia/Shanghai"},
            {"2031/03/04", "2031/03/05"},
        ),
    ],
)
def test_a_table_with_the_timestamp_key_generator(
    weir, old_spark, table, values, settings, folders
):
    def rows(ts, count):
        return pa.table({"id": ["a", "b"], "ts": [ts] * 2, "p": values}).slice(0, count)

    generator = "org.apache.hudi.keygen.TimestampBasedKeyGenerator"
    settings = {"output.dateformat": "yyyy/MM/dd", **settings}
    settings = {f"hoodie.keygen.timebased.{key}": value for key, value in settings.items()}
    settings |= for_old_hudi(COW) | BY_ORDERING
    settings |= {"hoodie.datasource.write.keygenerator.class": generator}
    old_spark.write(table, rows(1, 1), settings)

    weir.run("adopt", table)
    weir.write(table, rows(2, 2))
    assert (weir.read(table), table_files.partitions(table)) == (from_arrow(rows(2, 2)), folders)
    old_spark.write(table, rows(3, 2), settings)
    assert (weir.read(table), table_files.partitions(table)) == (from_arrow(rows(3, 2)), folders)


def test_rows_without_a_time_stay_although_their_folder_is_of_1970(weir, old_spark, table):
    rows = pa.table({"id": ["old", "none"], "ts": [1, 1], "p": [10**12, None]})
    settings = {"timestamp.type": "EPOCHMILLISECONDS", "output.dateformat": "yyyy/MM/dd"}
    settings = {f"hoodie.keygen.timebased.{key}": value for key, value in settings.items()}
    settings |= for_old_hudi(COW) | BY_ORDERING | {"hoodie.keygen.timebased.timezone": "UTC"}
    generator = "org.apache.hudi.keygen.TimestampBasedKeyGenerator"
    old_spark.write(
        table, rows, settings | {"hoodie.datasource.write.keygenerator.class": generator}
    )
    weir.run("adopt", table)
    assert table_files.partitions(table) == {"1970/01/01", "2001/09/09"}

    weir.run("delete", table, "--partitions-older-than", "90d")

    assert weir.values(table, "id") == ["none"]


DAY = (EVENING.date() - date(1970, 1, 1)).days
COMPLEX_KEY = f"id:a,at:{MILLIS},on:{DAY}"


@pytest.mark.parametrize(
    ("kind", "key", "partition", "generator", "spelt_key", "folders"),
    [
        ("MERGE_ON_READ", "id", "at", "TimestampBased", "a", ["2031030423", "2031030523"]),
        ("COPY_ON_WRITE", None, "on", "TimestampBased", "__empty__", ["2031-03-04", "2031-03-05"]),
        ("COPY_ON_WRITE", "id,at,on", "on", "Complex", COMPLEX_KEY, [f"{DAY}", f"{DAY + 1}"]),
    ],
)
def test_a_table_of_hudi_s_flink_writer(
    weir, spark, old_spark, table, kind, key, partition, generator, spelt_key, folders
):
    schema = record(
        "events_record",
        id="string",
        ts="long",
        at={"type": "long", "logicalType": "timestamp-millis"},
        on={"type": "int", "logicalType": "date"},
    )
    settings = {"TableType": kind, "RecordKeyFields": key, "PartitionFields": partition}
    settings |= {"PreCombineField": "ts"}
    settings |= {"KeyGeneratorClassProp": f"org.apache.hudi.keygen.{generator}AvroKeyGenerator"}
    stored = {"id": "a", "ts": 1, "at": MILLIS, "on": DAY}
    old_spark.call(flink_tables.make, table, schema, settings, [(spelt_key, folders[0], stored)])
    later = EVENING.replace(day=5)
    rows = pa.table({"id": ["a", "b"], "ts": [2, 2], "at": [EVENING, later]})
    rows = rows.append_column("on", [[EVENING.date(), later.date()]])

    # The stored row would be in the same folder in London, whose summer rows would not.
    zone = ("--time-zone", "UTC") if partition == "at" else ()
    if zone:
        assert "--time-zone" in weir.start("adopt", table).ends_with(1, 2).stderr
    weir.run("adopt", table, *zone)
    assert "Nothing to do" in weir.run("adopt", table).stderr
    weir.write(table, rows)

    assert table_files.partitions(table) == set(folders)
    properties = (table / ".hoodie" / "hoodie.properties").read_text()
    for name in ("weir.key.style", "weir.folder.style"):
        assert (f"{name}=flink" in properties) == (generator == "Complex")
    expected = [("a", 1)] * (not key) + [("a", 2), ("b", 2)]
    assert sorted((row["id"], row["ts"]) for row in weir.read(table)) == expected
    # Spark takes the partition column from the folder's name, and gets it wrong.
    in_spark = spark.read_columns(table, "id", "ts")
    assert [(row["id"], row["ts"]) for row in in_spark] == expected
