"""A real Kafka broker on loopback, and topics on it."""

import json
import socket
import socketserver
import subprocess
import threading
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from confluent_kafka import Consumer, KafkaException, Message, Producer, TopicPartition
from confluent_kafka.admin import AdminClient
from confluent_kafka.cimpl import NewPartitions, NewTopic

from harness import tools
from harness.loopback import free_port
from harness.waiting import wait_until

USER = "weir-tests"
PASSWORD = "only-on-loopback"
# The broker takes only OAuth tokens that have this scope.
SCOPE = "read-topics"
_FETCH = b"\x00\x01"
_SASL = "org.apache.kafka.common.security"
_PLAIN_LOGIN = f'{_SASL}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
_SCRAM_LOGIN = f"{_SASL}.scram.ScramLoginModule required;"
_OAUTH_LOGIN = (
    f"{_SASL}.oauthbearer.OAuthBearerLoginModule required "
    f'unsecuredLoginStringClaim_sub="broker" unsecuredValidatorRequiredScope="{SCOPE}";'
)
_PROTOCOLS = "PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,GATED:PLAINTEXT,CONTROLLER:PLAINTEXT"


class Broker:
    """Listens in plain text, with TLS and SASL, and behind a gate that can hold fetches back."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        plain, secure, behind_gate, controller = (free_port() for _ in range(4))
        self.gate = Gate(behind_gate)
        self.address, self.secure_address = f"127.0.0.1:{plain}", f"127.0.0.1:{secure}"
        self.certificate = self._make_certificate()
        shared = f"PLAINTEXT://{self.address},SASL_SSL://{self.secure_address}"
        own = f"GATED://127.0.0.1:{behind_gate},CONTROLLER://127.0.0.1:{controller}"
        settings = {
            "process.roles": "broker,controller",
            "node.id": 1,
            "log.dirs": folder / "topics",
            "listeners": f"{shared},{own}",
            "advertised.listeners": f"{shared},GATED://{self.gate.address}",
            "listener.security.protocol.map": _PROTOCOLS,
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": f"1@127.0.0.1:{controller}",
            "offsets.topic.replication.factor": 1,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": 1,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "group.initial.rebalance.delay.ms": 0,
            "broker.session.timeout.ms": 4000,
            "broker.heartbeat.interval.ms": 500,
            "log.cleaner.backoff.ms": 500,
            "log.initial.task.delay.ms": 0,
            "log.retention.ms": -1,
            "auto.create.topics.enable": "false",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "ssl.keystore.location": folder / "keys.p12",
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.password": PASSWORD,
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512,OAUTHBEARER",
            # The broker then ends a session when its token expires.
            "listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms": 3_600_000,
            "listener.name.sasl_ssl.oauthbearer.sasl.jaas.config": _OAUTH_LOGIN,
            "listener.name.sasl_ssl.plain.sasl.jaas.config": _PLAIN_LOGIN,
            "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": _SCRAM_LOGIN,
        }
        self._config = folder / "server.properties"
        self._config.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        scram = f"SCRAM-SHA-512=[name={USER},password={PASSWORD}]"
        format_flags = (
            "--cluster-id=d2Vpci10ZXN0LWJyb2tlcg",
            f"--config={self._config}",
            "--add-scram",
            scram,
        )
        subprocess.run(
            _java("kafka.tools.StorageTool", "format", *format_flags),
            check=True,
            capture_output=True,
        )

    def _make_certificate(self) -> Path:
        keytool = (tools.jdk_program("keytool"), "-keystore", "keys.p12", "-storepass", PASSWORD)
        for step in (
            "-genkeypair -keyalg RSA -dname CN=127.0.0.1 -ext san=ip:127.0.0.1",
            "-exportcert -rfc -file broker.pem",
        ):
            subprocess.run(
                [*keytool, *step.split()], cwd=self._folder, check=True, capture_output=True
            )
        return self._folder / "broker.pem"

    def start(self) -> None:
        log = self._folder / "broker.log"
        with log.open("w") as output:
            self._process = subprocess.Popen(
                _java("kafka.Kafka", str(self._config)), stdout=output, stderr=output
            )
        wait_until(
            lambda: self._process.poll() is not None or "Kafka Server started" in log.read_text(),
            "Kafka to start",
        )
        if self._process.poll() is not None:
            raise RuntimeError(f"Kafka did not start:\n{log.read_text()[-3000:]}")

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()

    def client_settings(self) -> dict[str, Any]:
        return {"bootstrap.servers": self.address, "log_level": 0, "enable.metrics.push": False}


@contextmanager
def running_broker(folder: Path) -> Iterator[Broker]:
    broker = Broker(folder)
    try:
        broker.start()
        yield broker
    finally:
        broker.kill()
        broker.gate.shutdown()


def _java(*arguments: str) -> list[str]:
    flags = ("-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC")
    return [tools.jdk_program("java"), *flags, "-cp", f"{tools.kafka_jars()}/*", *arguments]


class Gate(socketserver.ThreadingTCPServer):
    """Passes requests on to a broker's port, and fetches only while it is open."""

    daemon_threads = True

    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", 0), socketserver.BaseRequestHandler)
        self._port = port
        self.address = f"127.0.0.1:{self.server_address[1]}"
        self.open = threading.Event()
        self.open.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def finish_request(self, request: Any, client_address: Any) -> None:
        def pass_answers(broker: socket.socket) -> None:
            with suppress(OSError):
                while answer := broker.recv(1 << 16):
                    request.sendall(answer)

        with suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as broker:
            threading.Thread(target=pass_answers, args=(broker,), daemon=True).start()
            requests = request.makefile("rb")
            while size := requests.read(4):
                body = requests.read(int.from_bytes(size, "big"))
                if body.startswith(_FETCH):
                    self.open.wait()
                broker.sendall(size + body)


class Topic:
    def __init__(
        self,
        broker: Broker,
        partitions: int = 1,
        config: dict[str, str] | None = None,
        name: str | None = None,
    ) -> None:
        self.name = name or f"shop.{uuid.uuid4().hex[:8]}"
        self.broker, self.url = broker, f"kafka://{broker.address}/{self.name}"
        self._settings = broker.client_settings()
        self._admin = AdminClient(self._settings)
        self._create(NewTopic(self.name, partitions, config=config or {}))

    def _create(self, topic: NewTopic) -> None:
        self._admin.create_topics([topic])[self.name].result()
        self._wait_for(topic.num_partitions)

    def _wait_for(self, partitions: int) -> None:
        def has_all() -> bool:
            return (
                len(self._admin.list_topics(self.name, 10).topics[self.name].partitions)
                == partitions
            )

        wait_until(has_all, f"{partitions} partitions")

    def delete(self) -> None:
        self._admin.delete_topics([self.name])[self.name].result()

    def recreate(self) -> None:
        self.delete()
        self._create(NewTopic(self.name, 1))

    def grow_to(self, partitions: int) -> None:
        self._admin.create_partitions([NewPartitions(self.name, partitions)])[self.name].result()
        self._wait_for(partitions)

    def trim(self, start: int, partition: int = 0) -> None:
        for deletion in self._admin.delete_records(
            [TopicPartition(self.name, partition, start)]
        ).values():
            deletion.result()

    def producer(self, **settings: Any) -> Producer:
        """Settings are spelt with underscores."""
        dotted = {name.replace("_", "."): value for name, value in settings.items()}
        return Producer({**self._settings, "enable.idempotence": True, **dotted})

    def send(self, values: Iterable[Any], producer: Producer | None = None, **message: Any) -> None:
        """Bytes and None go as they are, and the rest as JSON. A pair is a key with its value."""
        sender = self.producer() if producer is None else producer
        errors: list[object] = []
        for value in values:
            key, value = value if isinstance(value, tuple) else (None, value)
            raw = value if value is None or isinstance(value, bytes) else json.dumps(value).encode()
            while len(sender) > 50_000:
                sender.poll(0.01)
            sender.produce(
                self.name, raw, key, on_delivery=lambda error, _: errors.append(error), **message
            )
        assert sender.flush(60) == 0
        assert not any(errors), errors

    @contextmanager
    def member(self, group: str) -> Iterator[Consumer]:
        consumer = Consumer({**self._settings, "group.id": group, "enable.auto.commit": False})
        try:
            yield consumer
        finally:
            consumer.close()

    def messages(self) -> list[Message]:
        """All that the topic holds, partition by partition."""
        found: list[Message] = []
        with self.member("probe") as consumer:
            for number in sorted(consumer.list_topics(self.name, 10).topics[self.name].partitions):
                start, end = consumer.get_watermark_offsets(TopicPartition(self.name, number), 10)
                consumer.assign([TopicPartition(self.name, number, start)])
                found += consumer.consume(end - start, 60) if end > start else []
        return found

    def first_offset(self) -> int | None:
        """That of partition 0's first record, which compaction can move past the log's start."""
        with self.member("probe") as consumer:
            consumer.assign([TopicPartition(self.name, 0, 0)])
            message = consumer.poll(10)
            return message.offset() if message is not None else None

    def group_offset(self, group: str, partition: int = 0) -> int | None:
        with self.member(group) as consumer, suppress(KafkaException):
            return consumer.committed([TopicPartition(self.name, partition)], 10)[0].offset
        return None
