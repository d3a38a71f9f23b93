"""A real PostgreSQL server on loopback, which `psql` talks to."""

import json
import os
import pwd
import signal
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any

from harness import tools
from harness.loopback import free_port
from harness.rows import Row, canonical
from harness.waiting import wait_until

USER = "weir_tests"
_END = "-- end of the reply"
_ENVIRONMENT = {"LC_ALL": "C", "PGCLIENTENCODING": "UTF8", "PATH": os.defpath}
_SETTINGS = {
    "listen_addresses": "127.0.0.1",
    "unix_socket_directories": "",
    "wal_level": "logical",
    "max_replication_slots": 100,
    "timezone": "UTC",
    "shared_buffers": "16MB",
    "dynamic_shared_memory_type": "mmap",
    "fsync": "off",
    "jit": "off",
}


@contextmanager
def running_postgres() -> Iterator[int]:
    """Yields the server's port. Its folder is not pytest's, which no other user may enter."""
    with tempfile.TemporaryDirectory(prefix="weir-postgres-") as name:
        folder, home, port = Path(name), Path(name, "programs"), free_port()
        # The server finds its files by absolute paths, which its user must be able to read.
        install = (sys.executable, tools.ROOT / "scripts" / "fetch_conda.py")
        subprocess.run([*install, tools.postgres_home(), home], check=True, umask=0o022)
        how: dict[str, Any] = {"cwd": folder, "env": _ENVIRONMENT}
        # PostgreSQL refuses to run as root.
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            how.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[])
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
        flags = ("--pgdata=data", f"--username={USER}", "--auth=trust", "--encoding=UTF8")
        subprocess.run(
            [home / "bin" / "initdb", *flags, "--no-sync"],
            check=True,
            stdout=subprocess.DEVNULL,
            **how,
        )
        settings = [f"--{key}={value}" for key, value in {**_SETTINGS, "port": port}.items()]
        log = folder / "server.log"
        with log.open("w") as output:
            server = subprocess.Popen(
                [home / "bin" / "postgres", "-D", "data", *settings], stderr=output, **how
            )
        try:
            wait_until(
                lambda: server.poll() is not None or "ready to accept" in log.read_text(),
                "PostgreSQL to start",
            )
            if server.poll() is not None:
                raise RuntimeError(f"PostgreSQL did not start:\n{log.read_text()[-3000:]}")
            yield port
        finally:
            # Unlike a kill, this also ends the server's other processes.
            server.send_signal(signal.SIGQUIT)
            server.wait()


class Session:
    """One connection, so a transaction can stay open between calls."""

    def __init__(self, port: int, database: str) -> None:
        psql = tools.postgres_home() / "bin" / "psql"
        flags = ("--no-psqlrc", "--quiet", "--no-align", "--tuples-only", "--set=ON_ERROR_STOP=1")
        self._process = subprocess.Popen(
            [psql, *flags, f"postgresql://{USER}@127.0.0.1:{port}/{database}"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            env=_ENVIRONMENT,
        )

    def run(self, sql: str) -> list[str]:
        """Returns the lines of the reply."""
        assert self._process.stdin
        assert self._process.stdout
        self._process.stdin.write(f"{sql};\n\\echo {_END}\n")
        self._process.stdin.flush()
        lines: list[str] = []
        for line in self._process.stdout:
            if line == f"{_END}\n":
                return lines
            lines.append(line.removesuffix("\n"))
        raise RuntimeError("\n".join([sql, *lines]))

    def close(self) -> None:
        self._process.kill()
        self._process.wait()


# How to read what `to_json` makes of a type, where JSON's own value is not it.
_FROM_JSON: dict[str, Callable[[Any], Any]] = {
    "numeric": Decimal,
    "double precision": float,
    "bytea": lambda text: bytes.fromhex(text.removeprefix("\\x")),
    "date": date.fromisoformat,
    "timestamp without time zone": lambda text: _timestamp(text),
    "timestamp with time zone": lambda text: _timestamp(text.removesuffix("+00:00")),
}


def _timestamp(text: str) -> datetime:
    return datetime.strptime(text if "." in text else f"{text}.0", "%Y-%m-%dT%H:%M:%S.%f")


class Database(Session):
    """A new, empty database."""

    def __init__(self, port: int) -> None:
        self.port, self.name = port, f"shop_{uuid.uuid4().hex[:8]}"
        server = Session(port, "postgres")
        server.run(f"CREATE DATABASE {self.name}")
        server.close()
        super().__init__(port, self.name)

    def columns(self, table: str) -> dict[str, str]:
        """Each column's type, without its length or scale."""
        lines = self.run(
            "SELECT attname, atttypid::regtype FROM pg_attribute "
            f"WHERE attrelid = '{table}'::regclass AND attnum > 0 AND NOT attisdropped "
            "ORDER BY attnum"
        )
        return dict(line.split("|") for line in lines)

    def select_all(self, table: str) -> list[Row]:
        types = self.columns(table)
        lines = self.run(f"SELECT to_json(it) FROM (SELECT * FROM {table}) it")
        rows = [json.loads(line, parse_float=Decimal) for line in lines]
        for row in rows:
            for name, value in row.items():
                if value is not None and types[name] in _FROM_JSON:
                    row[name] = _FROM_JSON[types[name]](value)
        return canonical(rows)
