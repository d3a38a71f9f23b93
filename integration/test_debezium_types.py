"""Debezium's types: PostgreSQL's from the real connector, in each of its modes.

The events of SQL Server, Oracle and MySQL are written here, after those connectors' converters.
"""

import base64
import json
from datetime import date, datetime
from decimal import Decimal

import pytest

from harness.debezium import PLACEHOLDER, event, with_schema

FLAGS = ("--format", "debezium-json", "--time-zone", "Asia/Tokyo")
BYTES = b"\xfb\xff\x00"
LARGE = "repeat('ab', 2000)"
TABLE = """
CREATE EXTENSION hstore;
CREATE TABLE things (
    id int PRIMARY KEY, day date, clock timestamp, millis timestamp(3), instant timestamptz,
    days date[], clocks timestamp[], hour time, span interval, price numeric(9,2), ratio numeric,
    hundreds numeric(5,-2), cash money, weight float8, photo bytea, version int DEFAULT 1,
    notes text STORAGE EXTERNAL, labels hstore STORAGE EXTERNAL, tokens uuid[] STORAGE EXTERNAL,
    numbers int[] STORAGE EXTERNAL, scan bytea STORAGE EXTERNAL
)"""
TOKEN = "c4ca4238-a0b9-2382-0dcc-509a6f75849b"


def insert_things(database, first):
    database.run(f"""
        INSERT INTO things VALUES (
            {first}, '1969-12-31', '2024-01-15 10:00:00.123456', '2024-01-15 10:00:00.123',
            '2024-01-15 10:00:00.123456+02', '{{2024-01-15,NULL,infinity}}',
            '{{2024-01-15 10:00,infinity}}', '10:00:01.123456', '3 days 04:05:06.789', -12.5, 1e-7,
            12300, 12.34, 2e23, '\\x{BYTES.hex()}', 1, {LARGE}, hstore('a', {LARGE}),
            array_fill('{TOKEN}'::uuid, '{{200}}'), array_fill(7, '{{600}}'), {LARGE}::bytea);
        INSERT INTO things (id, day, clock, millis, instant) VALUES
            ({first + 1}, 'infinity', 'infinity', 'infinity', 'infinity'),
            ({first + 2}, '-infinity', '-infinity', '-infinity', '-infinity')""")


def ordinary_thing(time, decimal, binary, interval, hstore):
    """Tokyo is nine hours ahead of UTC. Debezium's mode `connect` drops microseconds."""
    micros = 123000 if time == "connect" else 123456
    number = {"precise": Decimal, "double": float, "string": str}[decimal]
    spell = {
        "bytes": bytes,
        "base64": lambda it: base64.b64encode(it).decode(),
        "base64-url-safe": lambda it: base64.urlsafe_b64encode(it).decode(),
        "hex": bytes.hex,
    }[binary]
    spans = {"numeric": 273_906_789_000, "string": "P0Y0M3DT4H5M6.789S"}
    span = spans[interval]
    if time == "structured":
        span = {"years": 0, "months": 0, "days": 3, "hours": 4, "minutes": 5, "seconds": 6}
        span |= {"nanos": 789_000_000, "precision": 6}
    return {
        "day": date(1969, 12, 31),
        "clock": datetime(2024, 1, 15, 1, 0, 0, micros),
        "millis": datetime(2024, 1, 15, 1, 0, 0, 123000),
        "instant": datetime(2024, 1, 15, 8, 0, 0, 123456),
        "days": [date(2024, 1, 15), None, date.max],
        "clocks": [datetime(2024, 1, 15, 1), datetime.max],
        "hour": f"10:00:01.{micros}" + ("000" if time == "nanoseconds" else ""),
        "span": span,
        "price": number("-12.50"),
        "ratio": number("0.0000001"),
        "hundreds": number("12300." + "0" * 2046),
        "cash": number("12.34"),
        "weight": 2e23,
        "photo": spell(BYTES),
        "version": 2,
        "notes": "ab" * 2000,
        "labels": {"a": "ab" * 2000} if hstore == "map" else f'{{"a":"{"ab" * 2000}"}}',
        "tokens": [TOKEN] * 200,
        "numbers": [7] * 600,
        "scan": spell(b"ab" * 2000),
    }


@pytest.mark.parametrize(
    "modes",
    [
        ("adaptive", "precise", "bytes", "numeric", "json"),
        ("adaptive_time_microseconds", "double", "base64", "string", "map"),
        ("connect", "string", "base64-url-safe", "numeric", "json"),
        ("isostring", "precise", "hex", "string", "map"),
        ("microseconds", "double", "hex", "numeric", "json"),
        ("nanoseconds", "string", "bytes", "numeric", "map"),
        ("structured", "precise", "bytes", "numeric", "json"),
    ],
    ids="-".join,
)
def test_each_mode_of_the_real_connector(weir, spark, database, connector, table, modes):
    names = ("decimal", "binary", "interval", "hstore")
    names = ("time.precision.mode", *(f"{name}.handling.mode" for name in names))
    connector.settings.update(zip(names, modes, strict=True))
    database.run(TABLE)
    if modes[2].startswith("base64"):
        # In these modes, Debezium sends null for an unchanged large `bytea`.
        database.run("ALTER TABLE things REPLICA IDENTITY FULL")
    topic = connector.topic("things")
    insert_things(database, 0)
    connector.start()
    insert_things(database, 10)
    database.run("UPDATE things SET version = 2")
    connector.stop()

    weir.run("write", table, topic.url, *FLAGS, "--key", "id", "--until-caught-up")

    expected = [{"id": key, **ordinary_thing(*modes)} for key in (0, 10)]
    for rows in (spark.read_where(table, "id % 10 = 0"), weir.read(table)):
        rows = [row for row in rows if row.pop("_source_position") and row["id"] % 10 == 0]
        assert sorted(rows, key=lambda row: row["id"]) == expected

    # PySpark cannot return a timestamp of the year 1, so Spark spells them.
    texts = (f"string({name})" for name in ("day", "clock", "millis", "instant"))
    ends = spark.load(table).where("id % 10 > 0").orderBy("id").selectExpr(*texts).collect()
    last = ("9999-12-31", *["9999-12-31 23:59:59.999999"] * 3)
    first = ("0001-01-01", *["0001-01-01 00:00:00"] * 3)
    assert [tuple(row) for row in ends] == [last, first, last, first]


def named(kind, name, **more):
    return {"type": kind, "name": f"io.debezium.{name}", **more}


def decimal(precision, scale):
    parameters = {"scale": str(scale), "connect.decimal.precision": str(precision)}
    name = "org.apache.kafka.connect.data.Decimal"
    return {"type": "bytes", "name": name, "parameters": parameters}


def unscaled(number):
    raw = number.to_bytes(number.bit_length() // 8 + 1, "big", signed=True)
    return base64.b64encode(raw).decode()


def fields(**types):
    return [{"field": name, "type": it} for name, it in types.items()]


ANY_SCALE = named(
    "struct", "data.VariableScaleDecimal", fields=fields(scale="int32", value="bytes")
)
NANOS = named("int64", "time.NanoTimestamp")
ZONED = named("string", "time.ZonedTimestamp")
TEN_O_CLOCK = 1_705_312_800

# Each column has its schema, the value in the event, and the value that the table must show.
SQL_SERVER = {
    "tinyint": ("int16", 255, 255),
    "bit": ("boolean", True, True),
    "money": (decimal(19, 4), unscaled(-(2**63)), Decimal("-922337203685477.5808")),
    "smallmoney": (decimal(10, 4), unscaled(1), Decimal("0.0001")),
    "real": ("float", 1.5, 1.5),
    "date": (named("int32", "time.Date"), -719162, date(1, 1, 1)),
    "datetime": (
        named("int64", "time.Timestamp"),
        TEN_O_CLOCK * 1000 + 997,
        datetime(2024, 1, 15, 1, 0, 0, 997000),
    ),
    "datetime2": (NANOS, TEN_O_CLOCK * 10**9 + 1000, datetime(2024, 1, 15, 1, 0, 0, 1)),
    "datetimeoffset": (
        ZONED,
        "2024-01-15T10:00:00.1234560+11:00",
        datetime(2024, 1, 14, 23, 0, 0, 123456),
    ),
    "time": (named("int64", "time.NanoTime"), 36001_123_456_700, "10:00:01.123456700"),
    "xml": (named("string", "data.Xml"), "<a>b</a>", "<a>b</a>"),
    "rowversion": ("bytes", "AAAAAAAAB9E=", bytes.fromhex("00000000000007d1")),
}
ORACLE = {
    "number_2": ("int8", -99, -99),
    "number_10_minus_2": ("int64", 999_999_999_900, 999_999_999_900),
    "number_20_minus_2": (decimal(20, -2), unscaled(10**20 - 1), Decimal(10**22 - 100)),
    "zero_20_minus_2": (decimal(20, -2), unscaled(0), Decimal(0)),
    "number_2_5": (decimal(2, 5), unscaled(-12), Decimal("-0.00012")),
    "number_38_minus_84": (decimal(38, -84), unscaled(7), "7" + "0" * 84),
    "integer": (decimal(38, 0), unscaled(10**38 - 1), Decimal(10**38 - 1)),
    "number": (ANY_SCALE, {"scale": -3, "value": unscaled(12)}, Decimal(12000)),
    "float": (ANY_SCALE, {"scale": 3, "value": unscaled(-1500)}, Decimal("-1.5")),
    "binary_double": ("double", "-Infinity", float("-inf")),
    "date": (named("int64", "time.Timestamp"), TEN_O_CLOCK * 1000, datetime(2024, 1, 15, 1)),
    "zoned": (ZONED, "2024-01-15T10:00:00.007890-11:00", datetime(2024, 1, 15, 21, 0, 0, 7890)),
    "interval": (named("int64", "time.MicroDuration"), -93_784_560_000, -93_784_560_000),
    "interval_text": (named("string", "time.Interval"), "P-3Y-6M0DT0H0M0S", "P-3Y-6M0DT0H0M0S"),
}
MYSQL = {
    "year": (named("int32", "time.Year"), 2155, 2155),
    "unsigned": (decimal(20, 0), unscaled(2**64 - 1), Decimal(2**64 - 1)),
    "bits": (named("bytes", "data.Bits", parameters={"length": "9"}), "AgE=", b"\x02\x01"),
    "set": (named("string", "data.EnumSet"), "a,c", "a,c"),
    "time": (named("int64", "time.MicroTime"), -3_020_399_000_000, "-838:59:59.000000"),
    "timestamp": (ZONED, "2024-01-15T10:00:00Z", datetime(2024, 1, 15, 10)),
    "vector": (named("array", "data.FloatVector", items={"type": "float"}), [0.5, -2], [0.5, -2]),
    "geometry": (
        named("struct", "data.geometry.Geometry", fields=fields(wkb="bytes", srid="int32")),
        {"wkb": "AQE=", "srid": 4326},
        {"wkb": b"\x01\x01", "srid": 4326},
    ),
}


def change(op, row, **types):
    return with_schema({**event(op, 1, {"id": 1, **row}), "source": {}}, id="int32", **types)


def only_row(weir, spark, table):
    [row] = spark.read(table)
    assert weir.read(table) == [row]
    return {name: it for name, it in row.items() if name not in ("id", "_source_position")}


@pytest.mark.parametrize(
    "columns", [SQL_SERVER, ORACLE, MYSQL], ids=["sql_server", "oracle", "mysql"]
)
def test_the_types_of_another_database(weir, spark, table, columns):
    types, sent, stored = ({name: it[part] for name, it in columns.items()} for part in range(3))
    weir.run("write", table, weir.lines([change("c", sent, **types)]), *FLAGS, "--key", "id")
    assert only_row(weir, spark, table) == stored


def test_an_unchanged_lob_of_oracle_keeps_its_value(weir, spark, table):
    types = {"clob": "string", "xml": named("string", "data.Xml"), "blob": "bytes", "hex": "string"}
    first = {"clob": "a", "xml": "<a/>", "blob": "AQ==", "hex": "01"}
    raw = PLACEHOLDER.encode()
    unchanged = [PLACEHOLDER, PLACEHOLDER, base64.b64encode(raw).decode(), raw.hex()]
    for op, row in [("c", first), ("u", dict(zip(first, unchanged, strict=True)))]:
        weir.run("write", table, weir.lines([change(op, row, **types)]), *FLAGS, "--key", "id")
    assert only_row(weir, spark, table) == {**first, "blob": b"\x01"}


def test_a_timestamp_finer_than_a_microsecond_stops_or_is_kept_as_text(
    weir, spark, table, tmp_path
):
    row = {"at": TEN_O_CLOCK * 10**9 + 123_456_700, "zoned": "2024-01-15T10:00:00.1234567+11:00"}
    command = ("write", table, weir.lines([change("c", row, at=NANOS, zoned=ZONED)]), *FLAGS)
    stop = weir.start(*command, "--key", "id").ends_with(1).stderr
    assert "finer than a microsecond" in stop

    columns = [{"name": "id", "type": "int"}, *({"name": it, "type": "string"} for it in row)]
    schema = tmp_path / "things.avsc"
    schema.write_text(json.dumps({"type": "record", "name": "things", "fields": columns}))
    texts = tmp_path / "texts"
    weir.run("write", texts, *command[2:], "--key", "id", "--schema", schema)
    assert only_row(weir, spark, texts) == {
        "at": "2024-01-15 10:00:00.1234567",
        "zoned": "2024-01-14 23:00:00.1234567+00",
    }


def test_nested_timestamps_without_a_schema_have_the_units_that_were_given(weir, table, tmp_path):
    def time(unit):
        return {"type": "long", "logicalType": f"timestamp-{unit}"}

    inner = [{"name": "ms", "type": time("millis")}, {"name": "us", "type": time("micros")}]
    fields = [
        {"name": "id", "type": "long"},
        {"name": "times", "type": {"type": "array", "items": time("millis")}},
        {"name": "pair", "type": {"type": "record", "name": "pair", "fields": inner}},
    ]
    schema = tmp_path / "source.avsc"
    schema.write_text(json.dumps({"type": "record", "name": "source", "fields": fields}))

    for id, flags in ((1, ("--schema", schema, "--key", "id")), (2, ())):
        after = {"id": id, "times": [1500], "pair": {"ms": 1500, "us": 1_500_000}}
        source = {"connector": "postgresql", "lsn": id, "ts_ms": id}
        event = {"op": "c", "before": None, "after": after, "source": source, "ts_ms": id}
        weir.run("write", table, weir.lines([event]), "--format", "debezium-json", *flags)

    at = "1970-01-01T00:00:01.500Z"
    assert weir.values(table, "times") == [[at], [at]]
    lines = weir.run("read", table).stdout.splitlines()[1:]
    assert [line.count(at) for line in lines] == [3, 3]
