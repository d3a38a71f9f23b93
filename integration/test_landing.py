"""Inputs in an object store, patterns, and folders that are watched."""

import gzip
import io
import json
import os
import random
import signal
import time

import fastavro
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness import table_files
from harness.proxy import counting_proxy
from harness.registry import record
from harness.rows import canonical

WATCH = ("--watch", "--commit-every", "100ms")


def lines(*numbers):
    return "".join(json.dumps({"n": n}) + "\n" for n in numbers).encode()


def parquet(*numbers):
    content = io.BytesIO()
    pq.write_table(pa.table({"n": numbers}), content)
    return content.getvalue()


def container(*numbers):
    content = io.BytesIO()
    fastavro.writer(content, record("Row", n="long"), [{"n": n} for n in numbers])
    return content.getvalue()


@pytest.fixture
def landing(s3_table):
    return s3_table.replace("/events", "/landing")


@pytest.fixture
def proxy(minio, monkeypatch):
    with counting_proxy(minio.port) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server


def reads(proxy):
    return [it.target for it in proxy.requests if it.kind in ("GET", "HEAD")]


def wait_for_rows(weir, run, table, count):
    run.wait_for(lambda: len(weir.values(table, "n")) >= count, f"{count} rows")
    assert weir.values(table, "n") == list(range(count))


def test_a_folder_a_file_and_a_pattern_in_a_store(weir, readers, table, tmp_path, minio, landing):
    for name, content in {
        "day=1/a b#1%41.jsonl": lines(0),
        "day=1/b.csv.gz": gzip.compress(b"n\n1\n"),
        "day=2/c.parquet": parquet(2),
        "day=2/d.avro": container(3),
        "day=2/_SUCCESS": b"",
        "_temporary/e.jsonl": lines(9),
    }.items():
        minio.put(f"{landing}/{name}", content)
    minio.put(f"{landing}-other/f.jsonl", lines(9))

    for inputs in [f"{landing}/day=2/c.parquet"], [f"{landing}/*/*.jsonl"], [landing], [landing]:
        weir.run("write", table, *inputs)
    readers.expect(table, canonical({"n": n, "day": 1 + n // 2} for n in range(4)))

    weir.run("write", tmp_path / "some", f"{landing}/**/[bd].*")
    assert weir.values(tmp_path / "some", "n") == [1, 3]
    for missing in ["/none.csv", "/*.none", "/none/"]:
        assert landing in weir.start("write", table, landing + missing).ends_with(1, 2).stderr


def test_parquet_in_a_store_is_read_without_a_local_copy(
    weir, table, tmp_path, minio, landing, monkeypatch
):
    noise = random.Random(0)
    rows = pa.table({"n": range(20_000), "noise": [noise.randbytes(1000) for _ in range(20_000)]})
    content = io.BytesIO()
    pq.write_table(rows, content, row_group_size=5000)
    minio.put(f"{landing}/large.parquet", content.getvalue())
    monkeypatch.setenv("TMPDIR", str(tmp_path / "large.parquet" / "cannot exist"))
    (tmp_path / "large.parquet").touch()

    weir.run("write", table, landing, "--drop-columns", "noise")
    assert weir.values(table, "n") == list(range(20_000))


def test_a_watched_store_is_loaded_once_across_kills(weir, readers, table, minio, landing, proxy):
    run = weir.start("write", table, landing, *WATCH)
    run.wait_for(lambda: len(proxy.requests) > 3, "a look at the empty folder")
    for n in range(12):
        # Each file sorts before those that have come so far.
        minio.put(
            f"{landing}/{99 - n}.{'parquet' if n % 2 else 'jsonl'}",
            (parquet if n % 2 else lines)(n),
        )
        if n % 4 == 0:
            wait_for_rows(weir, run, table, n + 1)
        if n % 4 == 2:
            time.sleep(n / 50)
            run.kill()
            run = weir.start("write", table, landing, *WATCH)
    minio.put(f"{landing}/99.jsonl", lines(0, 12))
    wait_for_rows(weir, run, table, 13)

    time.sleep(0.5)
    commits, proxy.requests = table_files.commits(table), []
    run.wait_for(lambda: len(proxy.requests) > 5, "more looks")
    assert [it for it in reads(proxy) if "." in it.rpartition("/")[2]] == []
    assert table_files.commits(table) == commits
    run.process.send_signal(signal.SIGTERM)
    run.ends_with(0)

    # A new run reads only what is new, too.
    minio.put(f"{landing}/new.jsonl", lines(13))
    weir.run("write", table, landing)
    assert {it.rpartition("/")[2] for it in reads(proxy)} <= {"landing", "new.jsonl"}
    readers.expect(table, canonical({"n": n} for n in range(14)))


def test_a_watched_log_grows_and_is_rotated(weir, table, tmp_path):
    folder = tmp_path / "logs"
    folder.mkdir()
    log = folder / "app.jsonl"
    run = weir.start("write", table, folder, *WATCH)

    with log.open("ab", buffering=0) as writer:
        writer.write(lines(0) + lines(1)[:4])
        wait_for_rows(weir, run, table, 1)
        writer.write(lines(1)[4:])
        wait_for_rows(weir, run, table, 2)
        log.rename(folder / "app.jsonl.1")
        writer.write(lines(2))
    log.write_bytes(lines(3))
    wait_for_rows(weir, run, table, 4)

    rotated = folder / "app.jsonl.1"
    (folder / "app.jsonl.2.gz").write_bytes(gzip.compress(rotated.read_bytes()))
    rotated.unlink()
    log.rename(rotated)
    log.write_bytes(lines(4))
    wait_for_rows(weir, run, table, 5)

    # As logrotate's copytruncate does it.
    rotated.write_bytes(log.read_bytes() + lines(5))
    log.write_bytes(lines(6))
    wait_for_rows(weir, run, table, 7)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.parquet", parquet(1)),
        ("a.avro", container(1)),
        ("a.jsonl.gz", gzip.compress(lines(1))),
        ("a.csv", b'n\n"1"\n'),
    ],
    ids=lambda it: it if isinstance(it, str) else "",
)
def test_a_file_that_is_still_being_written_is_no_bad_file(weir, table, tmp_path, name, content):
    folder = tmp_path / "landing"
    folder.mkdir()
    (folder / "first.jsonl").write_bytes(lines(0))
    (folder / "b.jsonl.part").write_bytes(b"{")
    run = weir.start("write", table, folder, *WATCH)
    for end in (0, 1, len(content) // 2, len(content) - 2):
        (folder / name).write_bytes(content[:end])
        time.sleep(0.3)
    wait_for_rows(weir, run, table, 1)
    (folder / name).write_bytes(content)
    wait_for_rows(weir, run, table, 2)


def test_a_damaged_file_stops_a_watch_once_it_has_rested(weir, table, tmp_path):
    folder = tmp_path / "landing"
    folder.mkdir()
    (folder / "a.parquet").write_bytes(parquet(1)[:-20])
    os.utime(folder / "a.parquet", (0, 0))
    assert "a.parquet" in weir.start("write", table, folder, *WATCH).ends_with(1).stderr
