"""Each engine and server starts once, when a test first asks for it."""

import uuid
from collections.abc import Iterator
from pathlib import Path

import pytest

from harness import tools
from harness.catalog import Catalog
from harness.connector import Connector, compile_worker
from harness.flink import Cluster, running_cluster
from harness.glue import Glue, running_glue
from harness.iceberg import Iceberg, running_iceberg
from harness.kafka import Broker, Topic, running_broker
from harness.loopback import Monitor
from harness.metastore import Metastore, running_metastore
from harness.minio import BUCKET, Minio, running_minio
from harness.mirrors import SETUPS, mirror_of
from harness.old_spark import OldSpark, running_old_spark
from harness.postgres import Database, running_postgres
from harness.readers import Readers
from harness.registry import Registry, running_registry
from harness.source_table import Mirror
from harness.spark import Spark
from harness.trino import Trino, running_trino
from harness.weir import Weir


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--wide", action="store_true", help="also run the cases that CI leaves out")
    parser.addoption("--flink", type=int, choices=(1, 2), default=1, help="Flink's major version")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if item.get_closest_marker("wide") and not item.config.getoption("--wide"):
        pytest.skip("only --wide runs this case")


@pytest.fixture(scope="session")
def spark(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Spark]:
    engine = Spark(tmp_path_factory.mktemp("spark"))
    yield engine
    engine.stop()


@pytest.fixture(scope="module")
def old_spark(tmp_path_factory: pytest.TempPathFactory) -> Iterator[OldSpark]:
    with running_old_spark(tmp_path_factory.mktemp("old-spark"), *tools.old_hudi()) as engine:
        yield engine


@pytest.fixture(scope="session")
def minio(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Minio]:
    with running_minio(tmp_path_factory.mktemp("minio")) as server:
        yield server


@pytest.fixture
def weir(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> Iterator[Weir]:
    # The state index keeps its cache there.
    (tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    binary = Weir(tmp_path)
    yield binary
    binary.kill_all()


@pytest.fixture
def readers(spark: Spark, weir: Weir) -> Readers:
    return Readers(spark, weir)


@pytest.fixture
def table(tmp_path: Path) -> Path:
    """Where a table may be created."""
    return tmp_path / "events"


@pytest.fixture
def s3_table(minio: Minio) -> str:
    return f"s3://{BUCKET}/{uuid.uuid4().hex}/events"


@pytest.fixture(scope="session")
def broker(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Broker]:
    with running_broker(tmp_path_factory.mktemp("kafka")) as server:
        yield server


@pytest.fixture
def topic(broker: Broker) -> Topic:
    return Topic(broker)


@pytest.fixture
def registry() -> Iterator[Registry]:
    with running_registry() as server:
        yield server


@pytest.fixture(scope="session")
def postgres_port() -> Iterator[int]:
    with running_postgres() as port:
        yield port


@pytest.fixture
def database(postgres_port: int) -> Iterator[Database]:
    created = Database(postgres_port)
    yield created
    created.close()


@pytest.fixture(scope="session")
def connect_worker(tmp_path_factory: pytest.TempPathFactory) -> Path:
    return compile_worker(tmp_path_factory.mktemp("worker"))


@pytest.fixture
def connector(
    connect_worker: Path, database: Database, broker: Broker, tmp_path: Path
) -> Iterator[Connector]:
    created = Connector(connect_worker, database, broker, tmp_path / "connector")
    yield created
    created.kill()


@pytest.fixture
def monitor() -> Monitor:
    return Monitor()


@pytest.fixture(scope="module")
def cluster(
    tmp_path_factory: pytest.TempPathFactory, pytestconfig: pytest.Config
) -> Iterator[Cluster]:
    major = pytestconfig.getoption("--flink")
    with running_cluster(tmp_path_factory.mktemp("flink"), major) as started:
        yield started


@pytest.fixture
def flink(cluster: Cluster) -> Iterator[Cluster]:
    cluster.start()
    cluster.wait_until_idle()
    yield cluster
    cluster.cancel_all()


@pytest.fixture(scope="module")
def trino(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Trino]:
    with running_trino(tmp_path_factory.mktemp("trino")) as server:
        yield server


@pytest.fixture(scope="session")
def metastore(tmp_path_factory: pytest.TempPathFactory, minio: Minio) -> Iterator[Metastore]:
    with running_metastore(tmp_path_factory.mktemp("metastore"), minio.port) as server:
        yield server


@pytest.fixture(scope="session")
def glue_server(minio: Minio) -> Iterator[Glue]:
    with running_glue(minio.port) as server:
        yield server


@pytest.fixture
def glue(glue_server: Glue, monkeypatch: pytest.MonkeyPatch) -> Glue:
    monkeypatch.setenv("AWS_ENDPOINT_URL_GLUE", glue_server.url)
    glue_server.calls, glue_server.refusal = [], None
    return glue_server


@pytest.fixture(params=["metastore", "glue"])
def catalog(request: pytest.FixtureRequest) -> Catalog:
    either: Catalog = request.getfixturevalue(request.param)
    return either


@pytest.fixture
def name() -> str:
    """A name for a table, in a database that no catalog has yet."""
    return f"db_{uuid.uuid4().hex}.events"


@pytest.fixture(scope="module")
def iceberg(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Iceberg]:
    with running_iceberg(tmp_path_factory.mktemp("iceberg")) as engine:
        yield engine


@pytest.fixture(params=["cow-files", "mor-topic"])
def mirror(request: pytest.FixtureRequest) -> Mirror:
    partitions, flags = SETUPS[request.param]
    return mirror_of(request, partitions, *flags)


@pytest.fixture(params=SETUPS)
def any_mirror(request: pytest.FixtureRequest) -> Mirror:
    partitions, flags = SETUPS[request.param]
    return mirror_of(request, partitions, *flags)


@pytest.fixture
def on_topic(request: pytest.FixtureRequest) -> Mirror:
    return mirror_of(request, 3, "--type", "mor")
