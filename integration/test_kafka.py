"""A topic on a real broker, into append-only tables, where a lost or repeated record shows."""

import random
import signal
import time

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AclBinding, AdminClient

from harness import table_files
from harness.kafka import PASSWORD, USER, Topic
from harness.waiting import wait_until
from harness.weir import options

OFTEN = ("--commit-every", "200ms")


def records(numbers):
    return [{"n": n} for n in numbers]


def catch_up(weir, table, topic, *flags, status=0):
    run = weir.start("write", table, topic.url, "--until-caught-up", *flags)
    return run.ends_with(status).stderr


def wait_for_rows(weir, run, table, numbers):
    run.wait_for(lambda: weir.values(table, "n") == list(numbers), f"the rows {numbers}")


def stop(run):
    run.process.send_signal(signal.SIGTERM)
    return run.ends_with(0)


def test_offsets_live_in_the_table_and_are_told_to_the_group(weir, readers, table, broker):
    topic = Topic(broker, 3)
    for partition in range(2):
        topic.send(records(range(partition, 20, 2)), partition=partition)
    assert "20 rows would be taken in" in weir.run("write", table, topic.url, "--dry-run").stdout
    assert not table.exists()

    catch_up(weir, table, topic, "--commit-rows", "7")
    assert [topic.group_offset("weir-events", n) for n in range(3)] == [10, 10, 0]
    before = table_files.commits(table)
    catch_up(weir, table, topic, "-o", "properties.group.id=another")
    assert table_files.commits(table) == before
    assert topic.group_offset("another") == 10

    topic.send(records([20]), partition=2)
    catch_up(weir, table, topic)
    assert weir.values(table, "n") == list(range(21))
    readers.expect(table, weir.read(table))


def test_a_trimmed_log_stops_the_run_until_the_loss_is_accepted(weir, table, topic):
    topic.send(records(range(5)))
    catch_up(weir, table, topic)
    topic.send(records(range(5, 10)))
    topic.trim(8)

    for flags in [(), ("--accept-loss", "0:4"), ("--start", "earliest")]:
        message = catch_up(weir, table, topic, *flags, status=1)
        assert "lost offsets 5-7" in message
        assert "--accept-loss 0:5" in message
    catch_up(weir, table, topic, "--accept-loss", "0:5")
    assert weir.values(table, "n") == [0, 1, 2, 3, 4, 8, 9]

    topic.send(records(range(10, 13)))
    topic.trim(12)
    assert "10-11" in catch_up(weir, table, topic, "--accept-loss", "0:5", status=1)


def test_a_log_that_is_trimmed_under_a_run_stops_it_after_a_commit(
    weir, table, broker, topic, monitor
):
    topic.send(records(range(5)))
    run = weir.start("write", table, f"kafka://{broker.gate.address}/{topic.name}", *monitor.flags)
    run.wait_for(lambda: monitor.value("weir_source_records_total") == 5, "five records")
    broker.gate.open.clear()
    time.sleep(1)
    topic.send(records(range(5, 10)))
    topic.trim(8)
    broker.gate.open.set()

    assert "--accept-loss 0:5" in run.ends_with(1).stderr
    catch_up(weir, table, topic, "--accept-loss", "0:5")
    assert weir.values(table, "n") == [0, 1, 2, 3, 4, 8, 9]


@pytest.mark.parametrize("count", [2, 5, 9])
def test_a_topic_that_was_created_anew_stops_the_run(weir, table, topic, count):
    topic.send(records(range(5)))
    catch_up(weir, table, topic)
    topic.recreate()
    topic.send(records(range(5, 5 + count)))

    assert "created anew" in catch_up(weir, table, topic, status=1)
    catch_up(weir, table, topic, "--accept-loss", "0:5")
    assert weir.values(table, "n") == list(range(5 + count))


def test_a_topic_that_is_created_anew_under_a_run_stops_it(weir, table, topic):
    topic.send(records(range(5)))
    run = weir.start("write", table, topic.url, *OFTEN)
    wait_for_rows(weir, run, table, range(5))
    run.pause()
    topic.recreate()
    topic.send(records(range(5, 15)))
    run.resume()

    assert "created anew" in run.ends_with(1).stderr
    assert weir.values(table, "n") == list(range(5))


def test_a_new_topic_stops_a_run_that_has_read_no_record(weir, table, topic, monitor):
    topic.send(records(range(5)))
    catch_up(weir, table, topic, "--start", "0:4")
    run = weir.start("write", table, topic.url, "--move-to", "latest", *OFTEN, *monitor.flags)
    run.wait_for(lambda: monitor.value("weir_source_lag_offsets") == 0, "the topic's end")
    time.sleep(2)
    run.pause()
    topic.recreate()
    topic.send(records(range(5, 15)))
    run.resume()

    assert "--move-to earliest" in run.ends_with(1).stderr
    catch_up(weir, table, topic, "--move-to", "earliest")
    assert weir.values(table, "n") == list(range(4, 15))


def test_a_new_topic_stops_a_later_run_although_no_record_shows_it(weir, table, topic):
    topic.send(records(range(5)))
    catch_up(weir, table, topic)
    topic.recreate()
    topic.send(records(range(5, 15)))
    topic.trim(5)

    assert "created anew" in catch_up(weir, table, topic, status=1)
    catch_up(weir, table, topic, "--accept-loss", "0:5")
    catch_up(weir, table, topic)
    assert weir.values(table, "n") == [*range(5), *range(10, 15)]


def test_a_copy_of_the_topic_with_the_same_offsets_is_read_on(weir, table, topic):
    topic.send(records(range(5)), timestamp=1000)
    catch_up(weir, table, topic)
    topic.recreate()
    topic.send(records(range(8)), timestamp=1000)

    catch_up(weir, table, topic)
    assert weir.values(table, "n") == list(range(8))


def test_reading_needs_no_right_to_the_group(weir, table, topic):
    admin = AdminClient(topic.broker.client_settings())
    denial = AclBinding("GROUP", topic.name, "LITERAL", "User:*", "*", "ALL", "DENY")
    admin.create_acls([denial])[denial].result()
    group = options({"properties.group.id": topic.name})
    for start in (0, 5):
        topic.send(records(range(start, start + 5)))
        assert "was not told the offsets" in catch_up(weir, table, topic, *group)
    assert weir.values(table, "n") == list(range(10))


def test_new_partitions_are_read_from_their_start(weir, table, topic):
    topic.send(records([0]))
    run = weir.start("write", table, topic.url, "--start", "0:0", *OFTEN)
    wait_for_rows(weir, run, table, [0])
    topic.grow_to(2)
    topic.send(records([1, 2]), partition=1)
    wait_for_rows(weir, run, table, range(3))
    wait_until(lambda: topic.group_offset("weir-events", 1) == 2, "the group's offset")
    stop(run)

    topic.grow_to(3)
    topic.send(records([3]), partition=2)
    catch_up(weir, table, topic, "--start", "latest")
    assert weir.values(table, "n") == list(range(4))


@pytest.mark.parametrize("earlier", [0, 4])
def test_latest_holds_although_the_first_run_commits_nothing(weir, table, topic, earlier):
    topic.send(records(range(-earlier, 0)))
    run = weir.start("write", table, topic.url, "--start", "latest")
    run.wait_for(lambda: "is read from" in run.stderr, "the start")
    run.kill()

    topic.send(records(range(3)))
    catch_up(weir, table, topic, "--start", "latest")
    assert weir.values(table, "n") == [0, 1, 2]
    weir.run("verify", table)


def test_a_run_starts_at_a_time_at_offsets_or_where_a_group_is(weir, tmp_path, topic):
    for n in range(6):
        topic.send(records([n]), timestamp=1_700_000_000_000 + 60_000 * n)
    with topic.member("flink") as member:
        member.commit(offsets=[TopicPartition(topic.name, 0, 4)], asynchronous=False)

    for start, first in [
        ("2023-11-14T22:15:00Z", 2),
        ("0:3", 3),
        ("group:flink", 4),
        ("2040-01-01", 6),
    ]:
        catch_up(weir, tmp_path / f"from-{first}", topic, "--start", start)
        assert weir.values(tmp_path / f"from-{first}", "n") == list(range(first, 6))
    table = tmp_path / "refused"
    assert "no offsets" in catch_up(weir, table, topic, "--start", "group:nobody", status=1)
    assert "ends at 6" in catch_up(weir, table, topic, "--start", "0:7", status=2)
    assert "1 partition" in catch_up(weir, table, topic, "--start", "1:0", status=2)


def test_the_position_is_moved_once(weir, table, topic):
    topic.send(records(range(4)))
    catch_up(weir, table, topic)
    for _ in range(2):
        catch_up(weir, table, topic, "--move-to", "0:2")
        assert weir.values(table, "n") == [0, 1, 2, 2, 3, 3]
    topic.send(records([4]))
    catch_up(weir, table, topic, "--move-to", "latest")
    topic.send(records([5]))
    catch_up(weir, table, topic)
    assert weir.values(table, "n") == [0, 1, 2, 2, 3, 3, 5]


def test_only_committed_records_land_and_markers_are_no_lag(weir, table, topic, monitor):
    producer = topic.producer(transactional_id=topic.name)
    producer.init_transactions()
    for numbers, end in [([0, 1], producer.commit_transaction), ([-1], producer.abort_transaction)]:
        producer.begin_transaction()
        topic.send(records(numbers), producer)
        end()
    catch_up(weir, table, topic)

    run = weir.start("write", table, topic.url, *OFTEN, *monitor.flags)
    for numbers, end in [([2], producer.commit_transaction), ([-2], producer.abort_transaction)]:
        producer.begin_transaction()
        topic.send(records(numbers), producer)
        time.sleep(1)
        assert weir.values(table, "n") == list(range(2 if numbers == [2] else 3))
        end()
    wait_until(lambda: topic.group_offset("weir-events") == 9, "the offset past the last marker")
    run.wait_for(lambda: monitor.value("weir_source_lag_offsets") == 0, "no lag")
    assert (monitor.health(), weir.values(table, "n")) == (200, [0, 1, 2])


def test_holes_from_compaction_are_no_loss(weir, table, broker):
    compacted = {"cleanup.policy": "compact", "segment.ms": "100", "min.cleanable.dirty.ratio": "0"}
    topic = Topic(broker, config=compacted)
    topic.send([(b"a", {"n": 0}), (b"a", {"n": 1})])
    catch_up(weir, table, topic)
    topic.send([(b"a", {"n": 2}), (b"a", {"n": 3})])
    time.sleep(0.2)
    topic.send([(b"b", {"n": 4})])
    wait_until(lambda: topic.first_offset() == 3, "compaction")

    catch_up(weir, table, topic)
    assert weir.values(table, "n") == [0, 1, 3, 4]


def test_every_codec_over_tls_and_sasl(weir, tmp_path, broker, topic):
    codecs = ["gzip", "snappy", "lz4", "zstd"]
    for n, codec in enumerate(codecs):
        topic.send([{"n": n, "text": "x" * 5000}], topic.producer(compression_type=codec))
    topic.url = f"kafka://{broker.secure_address}/{topic.name}"

    def secured(mechanism, password=PASSWORD, trusts=True):
        settings = {
            "security.protocol": "SASL_SSL",
            "sasl.mechanism": mechanism,
            "sasl.username": USER,
            "sasl.password": password,
        }
        settings |= {"ssl.ca.location": broker.certificate} if trusts else {}
        return options({f"properties.{name}": value for name, value in settings.items()})

    for mechanism in ["PLAIN", "SCRAM-SHA-512"]:
        table = tmp_path / mechanism
        assert PASSWORD not in catch_up(weir, table, topic, "--verbose", *secured(mechanism))
        assert weir.values(table, "n") == list(range(len(codecs)))
        assert not any(
            PASSWORD.encode() in it.read_bytes() for it in table.rglob("*") if it.is_file()
        )
    refusal = catch_up(weir, tmp_path / "no", topic, *secured("PLAIN", "guessed"), status=1)
    assert "authentication" in refusal.lower()
    assert "guessed" not in refusal
    assert "certificate" in catch_up(
        weir, tmp_path / "no", topic, *secured("PLAIN", trusts=False), status=1
    )


def test_wrong_calls_are_refused_by_name(weir, table, broker, topic):
    for flags, named in [
        (("-o", "properties.auto.offset.reset=latest"), "--accept-loss"),
        (("-o", "properties.topic.auto.offset.reset=latest"), "--accept-loss"),
        (("-o", "properties.isolation.level=read_uncommitted"), "committed"),
        (("-o", "properties.no.such.thing=1"), "no.such.thing"),
        (("--format", "csv"), "a topic is read with --format jsonl"),
        (("--replay",), "--move-to"),
        (("--move-to", "latest"), "--start"),
        (("--decimal-handling", "precise"), "debezium-json"),
    ]:
        assert named in catch_up(weir, table, topic, *flags, status=2)
    with_secret = weir.start("write", table, f"kafka://me:hush@{broker.address}/{topic.name}")
    assert "hush" not in with_secret.ends_with(2).stderr
    assert "has no topic" in weir.start("write", table, topic.url + "x").ends_with(1).stderr
    assert "kafka://" in weir.start("write", table, "-", "--until-caught-up").ends_with(2).stderr


def test_another_topic_is_only_loaded_on_purpose(weir, table, broker, topic):
    other = Topic(broker)
    topic.send(records([0]), timestamp=1_700_000_000_000)
    other.send(records([1]))
    catch_up(weir, table, topic)
    position = f"{topic.name}:0: offset 1, after a record of 2023-11-14 22:13:20 UTC"
    status = weir.run("status", table).stdout
    assert position in status
    assert "{" not in status

    assert f"from topic {topic.name}" in catch_up(weir, table, other, status=2)
    assert weir.values(table, "n") == [0]
    catch_up(weir, table, other, "--start", "earliest")
    other.send(records([2]))
    catch_up(weir, table, other)
    assert weir.values(table, "n") == [0, 1, 2]


@pytest.mark.parametrize("bad", [b'{"n": ', {"n": None}])
def test_a_bad_message_names_the_way_past_it(weir, table, topic, tmp_path, bad):
    topic.send([{"n": 0}, bad, {"n": 1}])

    message = catch_up(weir, table, topic, "--key", "n", status=1)
    assert "offset 1" in message
    assert "--dead-letters" in message
    catch_up(weir, table, topic, "--key", "n", "--dead-letters", tmp_path / "letters")
    assert weir.values(table, "n") == [0, 1]


def test_a_new_table_says_what_it_waits_for(weir, table, topic):
    run = weir.start("write", table, topic.url, "--commit-every", "1h")
    run.wait_for(lambda: "gets a record" in run.stderr, "a word of the empty topic")
    topic.send(records([0]))
    run.wait_for(lambda: "first commit, within 1h" in run.stderr, "a word of the commit")


def test_health_fails_when_fetches_return_nothing_and_not_when_idle(
    weir, table, broker, topic, monitor
):
    topic.send(records([0]), timestamp=1_700_000_000_000)
    url = f"kafka://{broker.gate.address}/{topic.name}"
    run = weir.start("write", table, url, *OFTEN, *monitor.flags)
    watermark = "weir_source_watermark_timestamp_seconds"
    run.wait_for(lambda: monitor.value(watermark) == 1_700_000_000, "the watermark")
    run.wait_for(lambda: monitor.value("weir_last_commit_age_seconds") > 17, "an idle while")
    assert (monitor.health(), len(table_files.commits(table))) == (200, 1)

    broker.gate.open.clear()
    try:
        time.sleep(1)
        topic.send(records([1, 2]))
        run.wait_for(lambda: monitor.health() == 503, "health to fail")
        assert "fetches return none" in monitor.page("/healthz")[1]
        assert monitor.value("weir_source_lag_offsets") == 2
    finally:
        broker.gate.open.set()
    wait_for_rows(weir, run, table, range(3))
    run.wait_for(lambda: monitor.health() == 200, "health to return")


def test_each_record_lands_once_although_weir_and_the_broker_are_killed(
    weir, spark, table, broker, monitor
):
    topic, dice = Topic(broker, 3), random.Random(6)
    topic.send(records(range(6000)), topic.producer(sticky_partitioning_linger_ms=0))
    job = ("write", table, topic.url, *OFTEN, *monitor.flags)
    command = (*job, "-o", "write.rate.limit=1500")
    for _ in range(4):
        # Even on a busy machine, the kills must leave records to read.
        run = weir.start(*job, "-o", "write.rate.limit=400")
        run.wait_for(lambda: monitor.value("weir_commits_total"), "a commit")
        time.sleep(dice.uniform(0, 0.3))
        run.kill()
    assert 0 < len(weir.values(table, "n")) < 6000

    run = weir.start(*command)
    run.wait_for(lambda: monitor.value("weir_commits_total"), "a commit")
    broker.kill()
    try:
        run.wait_for(lambda: monitor.health() == 503, "health to fail")
        assert "does not answer" in monitor.page("/healthz")[1]
        waiting = weir.start("write", table.with_name("other"), topic.url)
        waiting.wait_for(lambda: "does not answer" in waiting.stderr, "a warning")
        stop(waiting)
    finally:
        broker.start()
    topic.send(records(range(6000, 7000)))
    wait_for_rows(weir, run, table, range(7000))
    run.wait_for(lambda: monitor.health() == 200, "health to return")
    stop(run)
    assert sorted(row["n"] for row in spark.read(table)) == list(range(7000))


def test_an_overwrite_does_not_begin_where_the_table_once_did(weir, table, topic):
    topic.send([{"n": 0}], partition=0)
    topic.send([{"n": 1}], partition=0)
    weir.run("write", table, topic.url, "--until-caught-up", "--start", "0:1")
    assert weir.values(table, "n") == [1]

    overwrite = ("-o", "write.operation=insert_overwrite_table")
    weir.run("write", table, topic.url, "--until-caught-up", *overwrite)

    assert weir.values(table, "n") == [0, 1]
