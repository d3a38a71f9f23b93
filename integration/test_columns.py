"""Columns that are dropped, renamed or hashed, and numbers that count time."""

import base64
import hmac
import io
import json
from datetime import date, datetime

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.connect_avro import as_avro, complete_schema
from harness.letters import letters
from harness.mirrors import BIG, source_of
from harness.protos import message_types
from harness.registry import framed, record
from harness.rows import canonical

KEY = "only-for-tests"
FLAGS = (
    *("--drop-columns", "ip,user.phone"),
    *("--hash-columns", "User.Email"),
    *("--rename-columns", "n=id,user.nick=name"),
)
AVRO = record(
    "Click",
    n=["null", "long"],
    ip="string",
    user=record("User", email=["null", "string"], phone="string", nick="string"),
)
PROTO = """syntax = "proto3";
message Click { optional int64 n = 1; string ip = 2; User user = 3; }
message User { optional string email = 1; string phone = 2; string nick = 3; }"""


@pytest.fixture(autouse=True)
def hash_key(monkeypatch):
    monkeypatch.setenv("WEIR_HASH_KEY", KEY)


def hashed(text):
    return hmac.new(KEY.encode(), text.encode(), "sha256").hexdigest()


def click(n, label=None):
    label = label or n
    user = {"email": f"SECRET{label}@example.org", "phone": "SECRET phone", "nick": f"nick {label}"}
    return {"n": n, "ip": "SECRET address", "user": user}


def stored(n, label=None):
    user = click(n, label)["user"]
    return {"id": n, "user": {"email": hashed(user["email"]), "name": user["nick"]}}


def assert_nothing_leaks(folder, *kept):
    """Searches the tables, the letters and what weir has printed, but not the inputs."""
    for file in [*folder.glob("*.std*"), *(it for each in kept for it in each.rglob("*"))]:
        content = file.read_bytes() if file.is_file() else b""
        if content.startswith(b"PAR1"):
            content += str(pq.read_table(file).to_pylist()).encode()
        for line in content.splitlines() if file.name.endswith(".dead.jsonl") else ():
            content += base64.b64decode(json.loads(line).get("raw_base64", ""))
        assert b"SECRET" not in content, file
        assert KEY.encode() not in content, file


@pytest.fixture(params=["jsonl", "csv", "parquet", "container", "topic", "avro", "protobuf"])
def source(request, weir, tmp_path):
    """Takes rows, and returns the arguments that load them."""
    kind, files = request.param, (tmp_path / f"input{n}" for n in range(9))

    def as_file(rows):
        file = next(files).with_suffix(".avro" if kind == "container" else f".{kind}")
        if kind == "csv":
            quoted = (json.dumps(it["user"]).replace('"', '""') for it in rows)
            lines = (
                f'{it["n"] or ""};{it["ip"]};"{user}"\n'
                for it, user in zip(rows, quoted, strict=True)
            )
            file.write_text("N;IP;user\n" + "".join(lines))
        else:
            content = io.BytesIO()
            fastavro.writer(content, AVRO, rows)
            file.write_bytes(content.getvalue())
        return [file]

    def as_messages(rows):
        topic, registry = request.getfixturevalue("topic"), request.getfixturevalue("registry")
        if kind == "protobuf":
            message = message_types(tmp_path, click=PROTO)["Click"]
            rows = registry.protobuf([message(**row) for row in rows])
        topic.send(registry.avro(AVRO, rows) if kind == "avro" else rows)
        return [topic.url, "--until-caught-up", *(() if kind == "topic" else registry.flags)]

    return {
        "jsonl": lambda rows: [weir.lines(rows)],
        "parquet": lambda rows: [weir.input(pa.Table.from_pylist(rows))],
        "csv": as_file,
        "container": as_file,
    }.get(kind, as_messages)


def parsed(rows):
    """A CSV field that holds JSON is a string."""
    return canonical(
        {**row, "user": json.loads(row["user"])} if isinstance(row["user"], str) else row
        for row in rows
    )


def test_a_hidden_value_reaches_no_file_and_no_message(weir, spark, table, tmp_path, source):
    dead, keyless = tmp_path / "dead", tmp_path / "keyless"
    first = source([click(1), click(None, "keyless"), click(2), click(3)])
    assert (
        "`id`"
        in weir.start("write", table, *first, *FLAGS, "--key", "id", "-v").ends_with(1).stderr
    )
    weir.run("write", table, *first, *FLAGS, "--key", "id", "--dead-letters", dead, "-v")
    weir.run("write", table, *source([click(4)]), "--take-over")
    assert parsed(spark.read(table)) == canonical(map(stored, [1, 2, 3, 4]))

    # The letter's value is a hash already, and is not hashed again.
    weir.run("write", keyless, *first, *FLAGS)
    weir.run("write", keyless, dead, "--take-over")
    assert parsed(weir.read(keyless)).count(stored(None, "keyless")) == 2
    assert_nothing_leaks(tmp_path, table, dead, keyless)


def test_a_record_that_cannot_be_parsed_keeps_only_its_origin(
    weir, table, tmp_path, topic, registry
):
    dead = tmp_path / "dead"
    [good] = registry.avro(AVRO, [click(1)])
    broken = [b'{"ip": "SECRET', b'"SECRET"', good[:-3], framed(99, b"SECRET"), b"SECRET \xff"]
    topic.send([*[good] * 6, *broken])
    command = ("write", table, topic.url, "--until-caught-up", *registry.flags, *FLAGS)

    assert "offset 6" in weir.start(*command).ends_with(1).stderr
    weir.run(*command, "--dead-letters", dead)

    assert [it["origin"].split()[-1] for it in letters(dead)] == ["6", "7", "8", "9", "10"]
    weir.run("write", table, dead, "--take-over")
    assert weir.values(table, "id") == [1] * 6
    assert_nothing_leaks(tmp_path, table, dead)


def test_a_run_that_would_leak_or_hash_differently_stops(weir, table, tmp_path, monkeypatch):
    def refusal(into, *flags):
        return weir.start("write", into, weir.lines([click(2)]), *flags).ends_with(1, 2).stderr

    assert "Did you mean `email`" in refusal(table, "--drop-columns", "user.emial")
    weir.run("write", table, weir.lines([click(1)]), *FLAGS)
    assert "weir alter" in refusal(table, "--hash-columns", "user")
    monkeypatch.setenv("WEIR_HASH_KEY", "another")
    assert "is not the key" in refusal(table)
    monkeypatch.delenv("WEIR_HASH_KEY")
    assert "Set WEIR_HASH_KEY" in refusal(table)
    assert weir.values(table, "id") == [1]
    assert_nothing_leaks(tmp_path, table)


def test_a_hashed_column_stays_hashed_under_every_name(weir, table, tmp_path):
    flags = ("--hash-columns", "email,late", "--rename-columns", "email=mail")
    flags += ("--allow-absent-columns",)
    weir.run("write", table, weir.lines([{"id": 1, "email": "SECRET1"}]), *flags)
    weir.run("write", table, weir.lines([{"id": 2, "mail": "SECRET2", "late": "SECRET3"}]))
    weir.run("alter", table, "--rename", "mail=contact", "--rename", "late=other")
    weir.run("write", table, weir.lines([{"id": 3, "contact": "SECRET4", "other": "SECRET5"}]))
    assert weir.values(table, "contact") == sorted(hashed(f"SECRET{n}") for n in (1, 2, 4))
    assert_nothing_leaks(tmp_path, table)


def test_names_match_in_any_letter_case_of_any_script(weir, table, tmp_path):
    rows = weir.lines([{"id": 1, "ФИО": "SECRET", "Émail": "SECRET", "ΟΔΟΣ": "SECRET"}])
    weir.run("write", table, rows, "--drop-columns", "фио,οδος", "--hash-columns", "Émail")
    assert weir.read(table) == [{"id": 1, "_u00C9mail": hashed("SECRET")}]


@pytest.mark.parametrize("flag", ["--drop-columns", "--hash-columns"])
@pytest.mark.parametrize("exists", [False, True])
def test_a_name_that_resembles_no_column_stops_the_run(weir, table, tmp_path, flag, exists):
    if exists:
        weir.run("write", table, weir.lines([{"id": 1}]))
    rows = weir.lines([{"id": 2, "social_security_number": "SECRET"}])
    failed = weir.start("write", table, rows, flag, "ssn").ends_with(1, 2)
    assert "`ssn`" in failed.stderr
    assert "--allow-absent-columns" in failed.stderr
    assert_nothing_leaks(tmp_path, table)

    weir.run("write", table, weir.lines([{"id": 3}]), flag, "ssn", "--allow-absent-columns")
    weir.run("write", table, weir.lines([{"id": 4, "ssn": "SECRET"}]))
    assert weir.values(table, "id") == [1] * exists + [3, 4]
    assert_nothing_leaks(tmp_path, table)


def test_a_name_is_checked_by_the_first_run_that_has_records(weir, table, topic, tmp_path):
    command = ("write", table, topic.url, "--until-caught-up")
    topic.send([{"id": 1}])
    weir.run(*command)
    weir.run(*command, "--drop-columns", "ssn")

    topic.send([{"id": 2, "social_security_number": "SECRET"}])
    for flags in [("--drop-columns", "ssn"), ()]:
        assert "`ssn`" in weir.start(*command, *flags).ends_with(1, 2).stderr
    weir.run(*command, "--drop-columns", "social_security_number")

    topic.send([{"id": 3}])
    weir.run(*command, "--drop-columns", "social_security_number")
    assert weir.read(table) == [{"id": 1}, {"id": 2}, {"id": 3}]
    assert_nothing_leaks(tmp_path, table)


def test_a_misspelt_name_is_noticed_in_a_table_that_exists(weir, table, tmp_path):
    weir.run("write", table, weir.lines([{"id": 1}]))
    rows = weir.lines([{"id": 2, "email": "SECRET"}])
    failed = weir.start("write", table, rows, "--drop-columns", "emial").ends_with(1, 2)
    assert "Did you mean `email`" in failed.stderr
    assert_nothing_leaks(tmp_path, table)


@pytest.mark.parametrize(
    "text", ["id,ip\n1,x,SECRET\n", 'id,ip\n1,"x"SECRET\n', "SECRET,1\n", '"1"SECRET,x\n']
)
def test_the_top_of_a_bad_csv_file_is_not_shown(weir, table, tmp_path, text):
    weir.run("write", table, weir.lines([{"id": 1, "ip": "x"}]), "--drop-columns", "ip")
    (tmp_path / "bad.csv").write_text(text)
    assert "line" in weir.start("write", table, tmp_path / "bad.csv").ends_with(1).stderr
    assert_nothing_leaks(tmp_path, table)


@pytest.mark.parametrize(
    ("key", "user"),
    [
        ('{"who": "SECRET"}', {"email": "SECRET"}),
        ("SECRET", {"email": ["SECRET"]}),
        ("SECRET", '{"email": "SECRET"}'),
        ((4111).to_bytes(8), {"email": 4111}),
    ],
)
def test_a_hidden_value_is_found_in_any_form_of_key(weir, table, topic, key, user):
    # The first key is no secret, since the row shows it.
    topic.send([("7", {"id": 7, "user": {"email": "7"}}), (key, {"id": 8, "user": user})])
    flags = ("--until-caught-up", "--kafka-columns", "key", "--hash-columns", "user.email")
    failure = weir.start("write", table, topic.url, *flags).ends_with(1).stderr
    assert "offset 1" in failure
    assert "_kafka_key" in failure


def test_the_parts_of_a_message_can_be_renamed(weir, table, topic):
    command = ("write", table, topic.url, "--until-caught-up")
    flags = ("--rename-columns", "_kafka_key=k,_kafka_offset=at", "--column-type", "k=bytes")
    topic.send([(b"\xff", {"id": 1})])
    weir.run(*command, "--kafka-columns", "key,offset", *flags)
    topic.send([(b"ff", {"id": 2})])
    weir.run(*command)
    assert weir.read(table) == canonical(
        [{"id": 1, "k": b"\xff", "at": 0}, {"id": 2, "k": b"ff", "at": 1}]
    )


def test_a_letter_from_another_table_has_its_key_fields_hashed(weir, table, tmp_path, topic):
    dead, plain = tmp_path / "dead", tmp_path / "plain"
    topic.send([(json.dumps({"email": n}), {"n": n}) for n in (1, 2, 3)])
    weir.run("write", plain, topic.url, "--until-caught-up", "--key", "email")
    topic.send([(json.dumps({"email": 4}), {"n": "x"})])
    weir.run("write", plain, topic.url, "--until-caught-up", "--dead-letters", dead)
    first = weir.lines([{"email": 0, "n": "y"}])
    weir.run("write", table, first, "--key", "email", "--hash-columns", "email")
    weir.run("write", table, dead, "--take-over")
    assert weir.values(table, "email") == sorted([hashed("0"), hashed("4")])


def test_a_typed_number_in_another_unit_is_a_bad_record(weir, table, tmp_path, topic, registry):
    schema, dead = tmp_path / "click.avsc", tmp_path / "dead"
    millis = {"type": "long", "logicalType": "timestamp-millis"}
    schema.write_text(json.dumps(record("Click", at=millis)))
    rows = [{"at": 0}, {"at": 1_930_367_167_000_000}, {"at": 1000}]
    file = weir.input(pa.Table.from_pylist(rows))
    failure = weir.start("write", tmp_path / "other", file, "--schema", schema).ends_with(1).stderr
    assert "row 2: field `at`" in failure

    topic.send(registry.avro(record("Click", at="long"), rows))
    flags = ("--until-caught-up", "--schema", schema, "--dead-letters", dead, *registry.flags)
    weir.run("write", table, topic.url, *flags)
    assert weir.values(table, "at") == ["1970-01-01T00:00:00Z", "1970-01-01T00:00:01Z"]
    assert [it["origin"].split()[-1] for it in letters(dead)] == ["1"]


def test_a_message_key_that_is_a_hidden_value(weir, table, tmp_path, topic):
    topic.send(
        [("SECRET1", {"user": "SECRET1"}), ("SECRET2", {"user": "SECRET2"}), ("SECRET1", None)]
    )
    inputs = (topic.url, "--until-caught-up", "--kafka-columns", "key", "--hash-columns")
    assert "_kafka_key" in weir.start("write", table, *inputs, "user").ends_with(1).stderr
    weir.run("write", table, *inputs, "user,_kafka_key", "--key", "user")
    assert weir.read(table) == [{"_kafka_key": hashed("SECRET2"), "user": hashed("SECRET2")}]
    assert_nothing_leaks(tmp_path, table)


@pytest.mark.parametrize("is_avro", [False, True])
def test_a_mirror_hashes_all_but_the_placeholders(
    weir, spark, table, tmp_path, topic, registry, is_avro
):
    source = source_of(0, notes="string", ip="string")
    for id in (1, 2, 3):
        source.insert(id=id, name="first", notes=f"SECRET {id} {BIG}", ip="SECRET")
    source.update(1, name="second")
    source.update(2, **{"id": 4})
    source.delete(3)

    def encoded(message):
        text = message and json.dumps(message).encode()
        return as_avro(registry, text) if is_avro else text

    for message in source.messages:
        if message.value and is_avro:
            complete_schema(message.value)
        headers = [(name, encoded(key)) for name, key in message.headers.items()]
        topic.send([(encoded(message.key), encoded(message.value))], headers=headers)
    flags = ("--hash-columns", "notes,id", "--drop-columns", "ip", "--rename-columns", "name=title")
    flags += registry.flags if is_avro else ("--format", "debezium-json")
    weir.run("write", table, topic.url, "--until-caught-up", "--commit-rows", "3", *flags)

    rows = [{**row, "_source_position": None} for row in spark.read(table)]
    assert canonical(rows) == canonical(
        {
            "id": hashed(str(it["id"])),
            "title": it["name"],
            "notes": hashed(it["notes"]),
            "_source_position": None,
        }
        for it in source.rows
    )
    assert_nothing_leaks(tmp_path, table)


@pytest.mark.parametrize("kind", ["jsonl", "csv", "parquet"])
def test_a_number_is_a_time_in_the_unit_that_the_schema_states(
    weir, readers, table, tmp_path, kind
):
    units = {"s": "timestamp-seconds", "ms": "timestamp-millis", "us": "timestamp-micros"}
    types = {name: {"type": "long", "logicalType": unit} for name, unit in units.items()}
    schema = tmp_path / "click.avsc"
    schema.write_text(
        json.dumps(record("Click", **types, on={"type": "int", "logicalType": "date"}))
    )

    def file(seconds):
        row = {"s": seconds, "ms": seconds * 1000, "us": seconds * 10**6, "on": seconds // 86_400}
        if kind == "csv":
            (tmp_path / f"{seconds}.csv").write_text(
                f"{','.join(row)}\n{','.join(map(str, row.values()))}\n"
            )
            return tmp_path / f"{seconds}.csv"
        return weir.lines([row]) if kind == "jsonl" else weir.input(pa.Table.from_pylist([row]))

    weir.run("write", table, file(1_930_367_167), "--schema", schema)
    weir.run("write", table, file(-1))

    moments = [datetime(2031, 3, 4, 5, 6, 7), datetime(1969, 12, 31, 23, 59, 59)]
    readers.expect(
        table, canonical({**dict.fromkeys(units, it), "on": it.date()} for it in moments)
    )


def test_a_number_in_another_unit_or_in_none_is_refused(weir, table, tmp_path):
    schema = tmp_path / "click.avsc"
    schema.write_text(
        json.dumps(record("Click", at={"type": "long", "logicalType": "timestamp-millis"}))
    )
    micros = weir.lines([{"at": 1_930_367_167_000_000}])
    assert "`at`" in weir.start("write", table, micros, "--schema", schema).ends_with(1).stderr

    other = tmp_path / "other"
    weir.run("write", other, weir.lines([{"at": "2031-03-04"}]))
    assert (
        "--schema" in weir.start("write", other, weir.lines([{"at": 22_342}])).ends_with(1).stderr
    )
    assert weir.read(other) == [{"at": date(2031, 3, 4)}]


def test_a_column_that_is_stored_in_clear_is_not_hashed_under_another_spelling(weir, tmp_path):
    renamed, dotted = tmp_path / "renamed", tmp_path / "dotted"
    weir.run("write", renamed, weir.lines([{"email": "a"}]), "--rename-columns", "email=mail")
    (first := tmp_path / "first.csv").write_text("n,user.email\n1,a\n")
    (second := tmp_path / "second.csv").write_text("n,user.email\n2,b\n")
    weir.run("write", dotted, first)

    for table, file, column in (
        (renamed, weir.lines([{"email": "b"}]), "email"),
        (dotted, second, "user.email"),
    ):
        refused = weir.start("write", table, file, "--hash-columns", column).ends_with(2)
        assert "already has" in refused.stderr


def test_a_key_beside_an_avro_value_is_hashed_too(weir, table, tmp_path, topic, registry):
    dead = tmp_path / "dead"
    rows = [{"email": "SECRET 0", "n": 0}, {"email": None, "n": 1}]
    values = registry.avro(record("User", email=["null", "string"], n="long"), rows)
    topic.send([(json.dumps({"email": f"SECRET {n}"}), value) for n, value in enumerate(values)])

    flags = ("--key", "email", "--hash-columns", "email", "--dead-letters", dead, *registry.flags)
    weir.run("write", table, topic.url, "--until-caught-up", *flags)

    assert weir.values(table, "email") == sorted(hashed(f"SECRET {n}") for n in (0, 1))


def test_a_letter_does_not_bring_a_folders_value_into_a_hashed_column(weir, table, tmp_path):
    dead, plain, folder = tmp_path / "dead", tmp_path / "plain", tmp_path / "in" / "email=SECRET"
    folder.mkdir(parents=True)
    weir.run("write", plain, weir.lines([{"n": 1, "email": "a"}]))
    (folder / "rows.jsonl").write_text('{"n": 2}\n{"n": 3}\n{"n": "x"}\n')
    weir.run("write", plain, folder.parent, "--dead-letters", dead)
    weir.run("write", table, weir.lines([{"n": "y", "email": "b"}]), "--hash-columns", "email")

    assert "name of a folder" in weir.start("write", table, dead).ends_with(1, 2).stderr
    assert weir.values(table, "email") == [hashed("b")]


def test_a_delete_finds_its_hashed_partition_if_that_is_really_empty(weir, table):
    row = {"id": 1, "p": "", "a": 0, "b": 1, "c": 2}
    source = {"connector": "postgresql", "db": "d", "schema": "s", "table": "t"}
    other = row | {"id": 2}
    changes = [("c", None, row), ("c", None, other), ("d", row, None)]
    events = [
        {"op": op, "before": before, "after": after, "source": source | {"lsn": n, "ts_ms": n}}
        for n, (op, before, after) in enumerate(changes, start=1)
    ]
    flags = ("--format", "debezium-json", "--accept-untyped", "--hash-columns", "p")
    flags += ("--key", "id", "--partition-by", "p", "--buckets", "1")

    weir.run("write", table, weir.lines(events), *flags)

    assert weir.values(table, "id") == [2]
