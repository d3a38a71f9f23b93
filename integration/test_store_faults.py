"""A run outlives its credentials, and requests that fail."""

import random
import time
from contextlib import contextmanager

import pyarrow as pa
import pytest

from harness import hudi_rs
from harness.minio import PASSWORD, REGION, USER
from harness.proxy import counting_proxy
from harness.token_service import LIFETIME_SECONDS, token_service
from harness.weir import options

ROWS = 2000
SECONDS = 20


@contextmanager
def short_lived_tokens(minio, tmp_path, monkeypatch):
    """Makes weir reach MinIO through a proxy, with tokens from a container's agent."""
    (tmp_path / "authorization").write_text("of-the-container")
    with (
        token_service(minio.port) as tokens,
        counting_proxy(minio.port) as proxy,
        monkeypatch.context() as environment,
    ):
        service = f"http://127.0.0.1:{tokens.server_port}"
        environment.setenv("AWS_METADATA_ENDPOINT", service)
        environment.setenv("AWS_CONTAINER_CREDENTIALS_FULL_URI", service)
        environment.setenv(
            "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE", str(tmp_path / "authorization")
        )
        environment.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        environment.delenv("AWS_ACCESS_KEY_ID")
        environment.delenv("AWS_SECRET_ACCESS_KEY")
        yield tokens, proxy


def test_tokens_are_renewed_in_time_and_seldom(weir, minio, s3_table, tmp_path, monkeypatch):
    noise = random.Random(1)
    rows = pa.table({"n": range(ROWS), "noise": [noise.randbytes(16_000) for _ in range(ROWS)]})
    flags = ["--commit-rows", "400", "--verbose"]
    flags += options({"write.rate.limit": ROWS // SECONDS, "write.tasks": 1})

    with short_lived_tokens(minio, tmp_path, monkeypatch) as (tokens, proxy):
        start = time.time()
        log = weir.run("write", s3_table, weir.input(rows), *flags).stderr
        lifetimes = (time.time() - start) / LIFETIME_SECONDS

    assert "MULTIPART" in {request.kind for request in proxy.requests}
    assert all(sent.arrived < tokens.expiries[sent.session_token] for sent in proxy.requests)
    assert 1 < len(tokens.expiries) <= 2 * lifetimes + 1
    assert not [secret for secret in tokens.secrets if secret in log]
    assert sorted(row["n"] for row in hudi_rs.read(s3_table)) == list(range(ROWS))


def test_a_token_that_expires_during_retries_is_replaced(
    weir, minio, s3_table, tmp_path, monkeypatch
):
    noise, tries = random.Random(1), []
    rows = pa.table({"n": range(500), "noise": [noise.randbytes(16_000) for _ in range(500)]})

    with short_lived_tokens(minio, tmp_path, monkeypatch) as (tokens, proxy):

        def fail_the_first_part_for_a_tokens_lifetime(request):
            if "partNumber=1&" not in request.target:
                return None
            tries.append(request)
            if len(tries) == 1:
                time.sleep(LIFETIME_SECONDS + 1)
                return 503, {}, ""
            if request.arrived > tokens.expiries[request.session_token]:
                return 400, {}, "<Error><Code>ExpiredToken</Code></Error>"
            return None

        proxy.answer = fail_the_first_part_for_a_tokens_lifetime
        weir.write(s3_table, rows, *options({"write.tasks": 1}))

    assert len({request.session_token for request in tries}) == 2
    assert sorted(row["n"] for row in hudi_rs.read(s3_table)) == list(range(500))


def test_a_part_that_times_out_is_sent_again(weir, minio, s3_table, monkeypatch):
    noise, refused = random.Random(1), set()
    rows = pa.table({"n": range(500), "noise": [noise.randbytes(16_000) for _ in range(500)]})

    def is_first_try_of_a_part(request):
        is_new = "partNumber=" in request.target and request.target not in refused
        refused.update([request.target] if is_new else [])
        return is_new

    with counting_proxy(minio.port) as proxy, monkeypatch.context() as environment:
        proxy.times_out = is_first_try_of_a_part
        environment.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        weir.write(s3_table, rows, *options({"write.tasks": 1}))

    assert len(refused) == 2
    assert sorted(row["n"] for row in hudi_rs.read(s3_table)) == list(range(500))


@pytest.mark.parametrize(
    ("name", "value", "status", "named"),
    [
        ("AWS_ALLOW_HTTP", None, 2, "AWS_ALLOW_HTTP=true"),
        ("AWS_ENDPOINT_URL", "localhost:{port}", 2, "is no URL"),
        ("AWS_ENDPOINT_URL", "127.0.0.1:{port}", 2, "is no URL"),
        ("AWS_ENDPOINT_URL", "http://127.0.0.1:{port} ", 2, "has a space"),
        ("AWS_ACCESS_KEY_ID", "hush\n", 2, "AWS_ACCESS_KEY_ID"),
        ("AWS_SESSION_TOKEN", "hush\n", 2, "AWS_SESSION_TOKEN"),
        ("AWS_SECRET_ACCESS_KEY", "hush", 1, ": SignatureDoesNotMatch: "),
    ],
)
def test_a_wrong_setting_is_named(weir, minio, s3_table, monkeypatch, name, value, status, named):
    monkeypatch.delenv(name, raising=False)
    if value:
        monkeypatch.setenv(name, value.format(port=minio.port))

    message = weir.start("status", s3_table).ends_with(status).stderr

    assert named in message
    assert not [text for text in ("hush", "<", "panicked") if text in message]


def test_a_missing_bucket_is_not_a_missing_table(weir, minio):
    for command in (["status"], ["write", weir.lines([{"n": 1}])]):
        run = weir.start(command[0], "s3://absent/events", *command[1:]).ends_with(1)
        assert "NoSuchBucket: The specified bucket does not exist. Check" in run.stderr


def test_health_fails_while_the_store_is_down(weir, minio, s3_table, monkeypatch, monitor):
    with counting_proxy(minio.port) as proxy:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{proxy.server_port}")
        flags = ("--format", "jsonl", "--commit-every", "200ms", *monitor.flags)
        run = weir.start("write", s3_table, "-", *flags)
        run.feed('{"n": 1}\n')
        run.wait_for(lambda: weir.values(s3_table, "n") == [1], "the first commit")
        assert monitor.health() == 200

        proxy.is_down = True
        run.wait_for(lambda: monitor.health() == 503, "health to fail")
        assert monitor.page("/healthz")[1] == "store: 503 Service Unavailable\n"
        proxy.is_down = False
        run.wait_for(lambda: "the store answers again" in run.stderr, "the store's return")
        assert monitor.health() == 200


@pytest.fixture
def proxy(minio, monkeypatch):
    with counting_proxy(minio.port) as server:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        yield server


def refusal(code, message):
    return f"<Error><Code>{code}</Code><Message>{message}</Message></Error>"


def test_every_kind_of_request_outlasts_a_reply_that_breaks_off(weir, s3_table, proxy):
    noise, broken = random.Random(1), {}
    rows = pa.table({"n": range(500), "noise": [noise.randbytes(16_000) for _ in range(500)]})

    def is_first_try(request):
        # The reply to a HEAD request has no body that could break off.
        first = broken.setdefault((request.kind, request.target), request)
        return first is request and request.kind != "HEAD"

    proxy.breaks_off = is_first_try
    weir.write(s3_table, rows, *options({"write.tasks": 1}))
    proxy.breaks_off = lambda _: False

    assert {kind for kind, _ in broken} >= {"PUT", "GET", "LIST", "DELETE", "MULTIPART"}
    assert sorted(row["n"] for row in hudi_rs.read(s3_table)) == list(range(500))


def test_a_bulk_delete_that_fails_for_a_key_is_sent_again(weir, s3_table, proxy):
    failure = "<DeleteResult><Error><Key>k</Key><Code>InternalError</Code></Error></DeleteResult>"
    answers = [(200, {}, failure)]
    proxy.answer = lambda request: answers.pop() if answers and request.kind == "DELETE" else None

    assert "warning" not in weir.run("write", s3_table, weir.lines([{"n": 1}])).stderr.lower()
    assert not answers


@pytest.mark.parametrize(
    ("answer", "named"),
    [
        (
            (301, {"x-amz-bucket-region": "eu-north-1"}, refusal("PermanentRedirect", "Moved.")),
            "the bucket is in the region eu-north-1. Set AWS_REGION",
        ),
        (
            (503, {}, refusal("SlowDown", "Please reduce your request rate.")),
            "SlowDown: Please reduce your request rate. The store is throttling",
        ),
    ],
    ids=["region", "throttling"],
)
def test_the_stores_answer_gives_the_remedy(weir, s3_table, proxy, answer, named):
    proxy.answer = lambda _: answer

    message = weir.start("write", s3_table, weir.lines([{"n": 1}])).ends_with(1).stderr

    assert named in message
    assert "credentials" not in message


def test_a_bucket_is_followed_to_its_region(weir, s3_table, proxy, monkeypatch):
    moved = (301, {"x-amz-bucket-region": REGION}, refusal("PermanentRedirect", "Moved."))
    proxy.answer = lambda request: None if f"/{REGION}/s3/" in request.signature else moved
    monkeypatch.setenv("AWS_REGION", "eu-north-1")

    weir.run("write", s3_table, weir.lines([{"n": 1}]))

    assert sum("eu-north-1" in it.signature for it in proxy.requests) < len(proxy.requests) / 4
    assert weir.values(s3_table, "n") == [1]


@pytest.mark.parametrize(
    "answer",
    [(200, {"ETag": '"0"'}, ""), (501, {}, refusal("NotImplemented", "If-None-Match"))],
    ids=["ignored", "refused"],
)
def test_a_store_without_conditional_writes_is_refused(weir, minio, s3_table, proxy, answer):
    proxy.answer = lambda request: answer if request.kind == "PUT" else None

    message = weir.start("write", s3_table, weir.lines([{"n": 1}])).ends_with(1).stderr

    assert "does not honour conditional writes (If-None-Match)" in message
    assert {it.target.split("/")[-1] for it in proxy.requests if it.kind == "PUT"} == {"probe"}


def test_a_profile_gives_the_credentials(weir, s3_table, proxy, tmp_path, monkeypatch):
    keys = f"aws_access_key_id = {USER}\naws_secret_access_key = {PASSWORD}\n"
    (tmp_path / "credentials").write_text(f"[default]\n[lake]\n{keys}")
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "absent"))
    monkeypatch.setenv("AWS_PROFILE", "lake")
    monkeypatch.setenv("AWS_METADATA_ENDPOINT", f"http://127.0.0.1:{proxy.server_port}")
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")

    weir.run("write", s3_table, weir.lines([{"n": 1}]))

    assert weir.values(s3_table, "n") == [1]
    assert not [request for request in proxy.requests if request.target.startswith("/latest")]


def test_a_follower_waits_for_the_store_and_says_where_to_go_on(weir, s3_table, proxy):
    weir.run("write", s3_table, weir.lines([{"n": 1}]))
    flags = ("--follow", "--format", "jsonl")
    run = weir.start("read", s3_table, *flags, "-o", "read.start-commit=earliest")
    run.wait_for(lambda: '"n":1' in run.stdout, "the first row")

    proxy.is_down = True
    run.wait_for(lambda: "every request to the store fails" in run.stderr, "the outage")
    proxy.is_down = False
    weir.run("write", s3_table, weir.lines([{"n": 2}]))
    run.wait_for(lambda: '"n":2' in run.stdout, "the second row")
    proxy.answer = lambda _: (403, {}, refusal("AccessDenied", "Access Denied"))
    message = run.ends_with(1).stderr
    proxy.answer = lambda _: None

    assert f"--since {weir.timeline(s3_table)[-1].completed} goes on from here" in message
