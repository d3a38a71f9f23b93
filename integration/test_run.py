"""Many tables in one process, and files beside a topic."""

import json
import re
import signal
import time
import uuid
from datetime import UTC, datetime

import pyarrow as pa
import pytest

from harness import table_files, tools
from harness.kafka import PASSWORD, USER, Topic
from harness.loopback import free_port
from harness.minio import client_environment
from harness.proxy import counting_proxy
from harness.source_table import SourceTable, send


class Lake:
    """A file of jobs, the folder of its tables, and topics that have one prefix."""

    def __init__(self, weir, broker, folder):
        self.weir, self.broker, self.folder = weir, broker, folder
        self.file, self.prefix = folder / "jobs.toml", f"db{uuid.uuid4().hex[:8]}"
        self.pattern = f"kafka://{broker.address}/{self.prefix}.*"

    def topic(self, name, partitions=1):
        return Topic(self.broker, partitions, name=f"{self.prefix}.{name}")

    def job(self, table, *inputs, more=""):
        listed = json.dumps([str(it) for it in inputs])
        return f'[[job]]\ntable = "{self.folder / table}"\ninputs = {listed}\n{more}\n'

    def describe(self, *jobs):
        top = 'memory = "512MiB"\n[defaults]\ncommit-every = "200ms"\n'
        self.file.write_text(top + "".join(jobs))

    def start(self, *flags):
        return self.weir.start("run", self.file, *flags)

    def wait_for(self, run, table, numbers):
        has_all = lambda: self.weir.values(self.folder / table, "n") == list(numbers)  # noqa: E731
        run.wait_for(has_all, f"the rows of {table}")


@pytest.fixture
def lake(weir, broker, tmp_path):
    return Lake(weir, broker, tmp_path)


def numbered(numbers):
    return [{"n": n} for n in numbers]


def test_a_job_drops_old_partitions(lake):
    topic, today = lake.topic("clicks"), datetime.now(UTC).isoformat()
    topic.send([{"n": 1, "at": "2001-01-01T00:00:00Z"}, {"n": 2, "at": today}])
    more = 'partition-by = "day(at)"\noptions."partition.ttl" = "30d"'
    lake.describe(lake.job("clicks", topic.url, more=more))

    lake.wait_for(lake.start(), "clicks", [2])


def test_one_entry_mirrors_a_database(lake, weir, spark):
    sources = {name: SourceTable(id="int32", note="string") for name in ("orders", "users", "late")}
    topics = {name: lake.topic(name, 2) for name in ("orders", "users")}
    lake.describe(lake.job("{1}", lake.pattern, more='format = "debezium-json"\ntype = "mor"'))

    def change(name, number):
        sources[name].insert(id=number, note=name)
        sources[name].insert(id=-number, note="short-lived")
        sources[name].update(number, note=f"{name} {number}")
        sources[name].delete(-number)
        send(topics[name], 2, sources[name].take())

    for number in range(1, 5):
        run = lake.start()
        if number == 2:
            topics["late"] = lake.topic("late", 2)
        for name in topics:
            change(name, number)
        watched = lake.folder / list(topics)[number % len(topics)]
        run.wait_for(lambda: number in weir.values(watched, "id"), "a commit")  # noqa: B023
        run.kill()
    lake.start("--until-caught-up").ends_with(0)

    for name, source in sources.items():
        assert source.differences(spark.read(lake.folder / name)) is None, name


def test_a_table_stops_alone_and_is_mended_while_the_others_go_on(lake, weir, monitor):
    good, bad = lake.topic("good"), lake.topic("bad")
    good.send(numbered([0]))
    bad.send([{"n": 0, "m": 0}])
    first, second = lake.job("a/events", good.url), lake.job("b/events", bad.url)
    lake.describe(first, second)
    run = lake.start(*monitor.flags, "--log-format", "json")
    lake.wait_for(run, "b/events", [0])
    broken = str(lake.folder / "b/events")

    bad.send([b"{", {"n": 1}])
    run.wait_for(lambda: monitor.health() == 503, "the failure")
    good.send(numbered([1]))
    lake.wait_for(run, "a/events", [0, 1])
    [line] = monitor.page("/healthz")[1].splitlines()
    assert broken in line
    assert "offset 1" in line
    failed = [it for it in monitor.page("/metrics")[1].splitlines() if "weir_job_failed{" in it]
    assert sorted((broken in it, it[-1]) for it in failed) == [(False, "0"), (True, "1")]

    letters = f'dead-letters = "{lake.folder / "letters"}"'
    lake.describe(first, second + letters)
    run.process.send_signal(signal.SIGHUP)
    lake.wait_for(run, "b/events", [0, 1])
    run.wait_for(lambda: monitor.health() == 200, "health")

    assert f"run:{bad.name}" in weir.start("alter", broken, "--drop", "m").ends_with(1).stderr
    lake.describe(first, f"{second}{letters}\nenabled = false")
    stops = run.stderr.count("is stopped")
    run.process.send_signal(signal.SIGHUP)
    run.wait_for(lambda: run.stderr.count("is stopped") > stops, "the table to stop")
    weir.run("alter", broken, "--drop", "m")

    lake.describe(first, "[[job]\n")
    run.process.send_signal(signal.SIGHUP)
    run.wait_for(lambda: "the jobs stay as they are" in run.stderr, "the refusal")
    good.send(numbered([2]))
    lake.wait_for(run, "a/events", [0, 1, 2])
    run.process.terminate()
    logged = [json.loads(line) for line in run.ends_with(0).stderr.splitlines()]
    assert any(it["level"] == "ERROR" and it.get("table") == broken for it in logged)
    weir.run("delete", lake.folder / "a/events", "--where", "n=0")


def test_a_job_of_its_own_takes_the_place_of_the_patterns(lake, weir):
    for name in ("plain", "keyed", "left"):
        lake.topic(name).send(numbered([1, 1]))
    url = lake.pattern.removesuffix("*")
    lake.describe(
        lake.job("{1}", lake.pattern),
        lake.job("keyed", url + "keyed", more='key = "n"'),
        lake.job("left", url + "left", more="enabled = false"),
        lake.job("missing", url + "missing"),
    )

    run = lake.start("--until-caught-up").ends_with(1)

    assert "missing has failed" in run.stderr
    found = {name: weir.values(lake.folder / name, "n") for name in ("plain", "keyed", "left")}
    assert found == {"plain": [1, 1], "keyed": [1], "left": []}


def test_the_whole_file_is_checked_before_anything_starts(lake, weir, monkeypatch):
    monkeypatch.delenv("NO_SUCH_SECRET", raising=False)
    url, rows = lake.pattern.removesuffix("*"), weir.lines(numbered([1]))
    faults = {
        'partiton-by = "n"': "`partiton-by`: there is no such key. Did you mean `partition-by`?",
        'type = "wow"': "`type`: invalid value",
        'options = { "write.tasks" = "many" }': "`write.tasks`",
        'options.properties.sasl.password = "${NO_SUCH_SECRET}"': "NO_SUCH_SECRET is not set",
        'dead-letters = "letters/{1}"': "`dead-letters`: the job's topic has no `*` for {1}",
        "dry-run = true": "`dry-run`: it is no key of a job",
    }
    jobs = [lake.job(f"t{n}", url + "t", more=fault) for n, fault in enumerate(faults)]
    jobs += [lake.job("good", rows), lake.job("t", lake.pattern), lake.job("u", "kafka://broker")]
    lake.describe(lake.job("good", rows), *jobs)

    lines = lake.start().ends_with(2).stderr.splitlines()

    for number, (line, named) in enumerate(zip(lines, faults.values(), strict=False)):
        assert f"jobs.toml, line {11 + 4 * number}, key " in line
        assert named in line
    assert "the job on line 4 writes the same table" in lines[6]
    assert "Put {1} in it" in lines[7]
    assert "key `inputs`: a topic is given as" in lines[8]
    assert not (lake.folder / "good").exists()


@pytest.mark.parametrize("page", ["many-tables.md", "deployment.md"])
def test_the_manuals_jobs_are_valid(weir, minio, tmp_path, monkeypatch, page):
    [jobs] = re.findall(r"```toml\n(.*?)```", (tools.ROOT / "docs" / page).read_text(), re.DOTALL)
    (tmp_path / "jobs.toml").write_text(jobs.replace("broker:", "127.0.0.1:"))
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)

    assert "is valid" in weir.run("run", tmp_path / "jobs.toml", "--dry-run").stderr


def test_a_secret_comes_from_the_environment_and_shows_nowhere(lake, weir, broker, monkeypatch):
    topic = lake.topic("t")
    topic.send(numbered([1]))
    login = f"""[job.options.properties]
security.protocol = "SASL_SSL"
ssl.ca.location = "{broker.certificate}"
sasl = {{ mechanism = "PLAIN", username = "{USER}", password = "${{KAFKA_PASSWORD}}" }}"""
    url = lake.pattern.replace(broker.address, broker.secure_address)
    lake.describe(lake.job("{1}", url, more=login))
    monkeypatch.setenv("KAFKA_PASSWORD", PASSWORD)

    run = lake.start("--until-caught-up", "--verbose").ends_with(0)

    assert weir.values(lake.folder / "t", "n") == [1]
    stored = b"".join(it.read_bytes() for it in (lake.folder / "t").rglob("*") if it.is_file())
    assert PASSWORD.encode() not in stored + run.stderr.encode()
    lake.file.write_text(f'password = "{PASSWORD}" and more')
    assert PASSWORD not in lake.start().ends_with(2).stderr


def test_an_idle_table_makes_no_requests(lake, weir, minio, s3_table, monkeypatch):
    quiet, lively = lake.topic("quiet"), lake.topic("lively")
    quiet.send(numbered([0]))
    lake.describe(f'[[job]]\ntable = "{s3_table}/{{1}}"\ninputs = ["{lake.pattern}"]')
    with counting_proxy(minio.port) as proxy:
        with monkeypatch.context() as through_proxy:
            for name, value in client_environment(proxy.server_port).items():
                through_proxy.setenv(name, value)
            run = lake.start()

        def is_reserved():
            return any(
                it.kind == "PUT" and "quiet/.hoodie/.weir/res" in it.target for it in proxy.requests
            )

        run.wait_for(is_reserved, "the first turn")
        since = time.time()
        for count in range(1, 4):
            lively.send(numbered([count]))
            run.wait_for(lambda: count in weir.values(f"{s3_table}/lively", "n"), "a row")  # noqa: B023

    assert [it for it in proxy.requests if it.arrived > since and "quiet" in it.target] == []


def test_tables_share_their_kafka_clients_and_read_each_record_once(lake):
    topics = [lake.topic(f"t{number}", 2) for number in range(8)]
    one_group = 'options = { "properties.group.id" = "lake" }'
    lake.describe(lake.job("{1}", lake.pattern, more=one_group))
    producer, count = topics[0].producer(), 0
    run = lake.start("--verbose")

    # Messages keep coming, so most turns leave some in their client that lie past their end.
    while run.stderr.count("a turn has written") < 80:
        assert run.is_running, run
        for topic in topics:
            topic.send(numbered(range(count, count + 5)), producer)
        count += 5
        time.sleep(0.05)

    for number in range(len(topics)):
        table = lake.folder / f"t{number}"
        has_all = lambda it=table: sorted(lake.weir.values(it, "n")) == list(range(count))  # noqa: E731
        run.wait_for(has_all, f"the rows of {table}")
    assert run.stderr.count("a new Kafka client") < run.stderr.count("a turn has written")


def test_a_topic_that_is_made_anew_does_not_concern_the_next_user_of_its_client(lake):
    topics = {name: lake.topic(name) for name in ("kept", "remade")}
    names = ("topic.metadata.refresh.interval.ms", "metadata.max.age.ms")
    refreshing = "".join(f'options."properties.{name}" = 500\n' for name in names)
    kept, remade = (lake.job(name, it.url, more=refreshing) for name, it in topics.items())
    for topic in topics.values():
        topic.send(numbered([0]))
    lake.describe(kept)
    run = lake.start()
    lake.wait_for(run, "kept", [0])
    lake.describe(kept, remade)
    run.process.send_signal(signal.SIGHUP)
    lake.wait_for(run, "remade", [0])
    lake.describe(kept)
    run.process.send_signal(signal.SIGHUP)
    run.wait_for(lambda: "is stopped" in run.stderr, "the stop")

    # Without its last record, only the topic's id can vouch for the table's position.
    topics["kept"].trim(1)
    topics["remade"].recreate()
    time.sleep(2)
    topics["kept"].send(numbered([1]))

    lake.wait_for(run, "kept", [0, 1])


def test_tables_whose_cluster_is_down_take_no_turns(lake):
    topic, down = lake.topic("up"), f"kafka://127.0.0.1:{free_port()}"
    jobs = (lake.job(f"down{number}", f"{down}/t{number}") for number in range(40))
    lake.describe(*jobs, lake.job("up", topic.url))
    run = lake.start()

    # If each of them held a turn for its minute of patience, this would take ten minutes.
    for number in range(2):
        topic.send(numbered([number]))
        lake.wait_for(run, "up", range(number + 1))


def test_a_job_watches_a_folder(lake, weir):
    landing = lake.folder / "landing"
    landing.mkdir()
    lake.describe(lake.job("t", landing, more="watch = true"))
    run = lake.start()

    for n in range(3):
        weir.lines(numbered([n])).rename(landing / f"{n}.jsonl")
        lake.wait_for(run, "t", range(n + 1))


def test_files_and_a_topic_load_once_each_through_kills(weir, spark, table, topic):
    files = [weir.input(pa.table({"n": range(n * 3000, n * 3000 + 3000)})) for n in range(4)]
    command = ("write", table, topic.url, *files, "--commit-rows", "100", "--commit-every", "100ms")

    for n in (1, 2):
        run = weir.start(*command)
        run.wait_for(lambda: len(table_files.commits(table)) > 3 * n, "the files")  # noqa: B023
        topic.send(numbered([-n]))
        run.wait_for(lambda: -n in weir.values(table, "n"), "the message")  # noqa: B023
        run.kill()
    weir.run("write", table, topic.url, *files, "--until-caught-up")

    assert sorted(row["n"] for row in spark.read(table)) == list(range(-2, 12_000))


def test_a_backfill_of_a_keyed_table_needs_an_ordering_field(weir, tmp_path, topic):
    topic.send([{"n": 1, "at": 5}])
    old = tmp_path / "old.csv"
    old.write_text("n,at\n1,4\n2,4\n")

    def load(table, *flags):
        return weir.start("write", tmp_path / table, topic.url, *flags, "--until-caught-up")

    assert "--order-by" in load("unordered", old, "--key", "n").ends_with(2).stderr
    load("unordered", "--key", "n").ends_with(0)
    assert "--order-by" in load("unordered", old).ends_with(2).stderr
    load("ordered", old, "--key", "n", "--order-by", "at").ends_with(0)
    assert {row["n"]: row["at"] for row in weir.read(tmp_path / "ordered")} == {1: 5, 2: 4}


def test_rejects_count_across_the_turns_of_a_table(lake, weir, monitor):
    topic, letters = lake.topic("t"), lake.folder / "letters"
    lake.describe(lake.job("t", topic.url, more=f'dead-letters = "{letters}"\nmax-rejects = 1'))
    topic.send([{"n": 0}, *[b"{"] * 6])
    run = lake.start(*monitor.flags)
    run.wait_for(lambda: "went to the dead letters" in run.stderr, "the first turn")

    topic.send([b"{"] * 6)

    run.wait_for(lambda: "11 of the last 1,000" in monitor.page("/healthz")[1], "the failure")


def test_a_hangup_resumes_an_idle_table_that_was_restored(lake, weir):
    topic, table = lake.topic("t"), lake.folder / "t"
    lake.describe(lake.job("t", topic.url))
    run = lake.start("--verbose")
    for n in range(2):
        topic.send(numbered([n]))
        run.wait_for(lambda: run.stderr.count("a turn has written 1 ") > n, "a turn")  # noqa: B023
    weir.run("restore", table, "--to", table_files.commits(table)[0].instant, "--take-over")
    assert weir.values(table, "n") == [0]

    run.process.send_signal(signal.SIGHUP)

    lake.wait_for(run, "t", [0, 1])


def test_a_table_goes_on_after_a_second_process_and_fails_without_its_topic(lake, weir, monitor):
    topic = lake.topic("t")
    topic.send(numbered([0]))
    lake.describe(lake.job("t", topic.url))
    run = lake.start(*monitor.flags)
    run.wait_for((lake.folder / "t/.hoodie/.weir/reserved.json").exists, "the first turn")

    lake.start("--until-caught-up").ends_with(0)
    topic.send(numbered([1]))
    lake.wait_for(run, "t", [0, 1])

    topic.delete()
    run.wait_for(lambda: topic.name in monitor.page("/healthz")[1], "the failure")


def test_a_former_address_stops_failing_the_health_check(lake, monitor):
    topic, down = lake.topic("t"), f"127.0.0.1:{free_port()}"
    lake.describe(lake.job("t", f"kafka://{down}/t"))
    run = lake.start(*monitor.flags)
    run.wait_for(lambda: "does not answer" in run.stderr, "a warning")
    run.wait_for(lambda: down in monitor.page("/healthz")[1], "the failure")

    lake.describe(lake.job("t", topic.url))
    run.process.send_signal(signal.SIGHUP)

    run.wait_for(lambda: down not in monitor.page("/healthz")[1], "a healthy job")


def test_a_table_that_cannot_be_started_says_so_at_once(lake, monitor):
    tls = {"security.protocol": "ssl", "ssl.ca.location": lake.folder / "missing.pem"}
    options = "".join(f'options."properties.{key}" = "{value}"\n' for key, value in tls.items())
    lake.describe(lake.job("t", lake.topic("t").url, more=options))

    run = lake.start(*monitor.flags)

    run.wait_for(lambda: "cannot be started" in run.stderr, "the error")
    assert "ssl.ca.location" in monitor.page("/healthz")[1]
