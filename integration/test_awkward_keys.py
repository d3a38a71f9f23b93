"""Binary keys and keys with punctuation, in tables that weir and Spark both write."""

import json

import pyarrow as pa
import pytest

from harness import table_files
from harness.model import Model

BYTES = [b"\x00", b"\xff\xfe", b"a,b:c", b"\x00\x00", bytes(range(240, 256))]
TEXTS = ["https://example.test/map?at=1,2", "a,b:c", "x:1,y:2", ",:", "__null"]
KEYS = {
    "binary": {"id": BYTES},
    "binary and text": {"id": [*BYTES[:4], b""], "name": list("abcde")},
    "punctuation": {"id": TEXTS},
    "punctuation twice": {"id": TEXTS, "name": TEXTS[::-1]},
}


def version(key, ts, rows):
    columns = KEYS[key] | {"ts": [ts] * 5, "p": ["x"] * 5}
    return pa.table(columns).take(rows)


@pytest.mark.parametrize(
    ("key", "kind", "index"),
    [
        ("binary", "cow", []),
        ("binary", "mor", ["--buckets", "3"]),
        ("binary and text", "cow", ["--buckets", "3"]),
        ("binary and text", "mor", []),
        ("punctuation", "mor", []),
        ("punctuation twice", "cow", []),
        ("punctuation twice", "mor", []),
    ],
)
def test_weir_and_spark_update_each_others_rows(weir, spark, readers, table, key, kind, index):
    fields = list(KEYS[key])
    flags = ["--key", ",".join(fields), "--order-by", "ts", "--partition-by", "p", "--type", kind]
    model = Model(fields, ["ts"])
    for rows in (version(key, 1, [0, 1, 2, 3]), version(key, 2, [0, 1])):
        weir.write(table, rows, *flags, *index)
        model.write(rows)
    weir.write(table, version(key, 2, [2]), "-o", "write.operation=delete")
    model.drop(lambda row: row["id"] == KEYS[key]["id"][2])
    assert bool(table_files.log_files(table)) == (kind == "mor")
    readers.expect(table, model.rows())

    rows = version(key, 3, [1, 3, 4])
    spark.write(table, rows, {"hoodie.metadata.enable": "false"})
    model.write(rows)
    assert spark.read(table) == model.rows()

    rows = version(key, 4, [2, 3, 4])
    weir.write(table, rows)
    model.write(rows)
    readers.expect(table, model.rows(), with_hudi_rs=False)
    weir.run("verify", table)


@pytest.mark.parametrize("key", KEYS)
def test_a_follower_sees_the_key_of_a_logged_delete(weir, table, key):
    weir.write(table, version(key, 1, [2]), "--key", ",".join(KEYS[key]), "--type", "mor")
    [row] = map(json.loads, weir.run("read", table, "--format", "jsonl").stdout.splitlines())
    follower = weir.start(
        "read", table, "--follow", "--format", "jsonl", "-o", "read.start-commit=earliest"
    )
    follower.wait_for(lambda: follower.stdout.count("\n") == 1, "the row")

    weir.write(table, version(key, 2, [2]), "-o", "write.operation=delete")

    follower.wait_for(lambda: follower.stdout.count("\n") == 2, "the delete")
    delete = json.loads(follower.stdout.splitlines()[1])
    assert [delete[field] for field in KEYS[key]] == [row[field] for field in KEYS[key]]


def test_keys_that_would_be_spelt_alike_are_refused(weir, table):
    for key in ({"a": ["1,b:2"], "b": ["3"]}, {"a": ["1"], "b": ["2,b:3"]}):
        assert "holds `,b:`" in weir.refusal(table, pa.table(key), "--key", "a,b")
    assert not table_files.commits(table)
