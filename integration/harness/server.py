"""A server in a process of its own."""

import socket
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from harness.waiting import wait_until


@contextmanager
def serving(
    name: str,
    command: Sequence[object],
    folder: Path,
    environment: Mapping[str, str],
    is_ready: Callable[[], bool],
) -> Iterator[None]:
    """It inherits no variable, so it finds no credentials or proxy of whoever runs the tests."""
    log = folder / "server.log"
    with log.open("w") as output:
        server = subprocess.Popen(
            list(map(str, command)), cwd=folder, env=environment, stdout=output, stderr=output
        )
    try:
        wait_until(lambda: server.poll() is not None or is_ready(), f"{name} to start")
        if server.poll() is not None:
            raise RuntimeError(f"{name} did not start:\n{log.read_text()}")
        yield
    finally:
        server.kill()
        server.wait()


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
