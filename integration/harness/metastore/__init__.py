"""A real Hive metastore on loopback.

It is Hive 2.3, or Hive 4 if the variable WEIR_HIVE is 4.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from hive_metastore.ThriftHiveMetastore import Client
from hive_metastore.ttypes import GetTableRequest, NoSuchObjectException
from pyiceberg.catalog.hive import HiveCatalog
from thrift.protocol.TBinaryProtocol import TBinaryProtocol
from thrift.transport.TSocket import TSocket
from thrift.transport.TTransport import TBufferedTransport

from harness import tools
from harness.catalog import Catalog, Entry
from harness.loopback import free_port
from harness.server import is_listening, serving

_SETTINGS = {
    "javax.jdo.option.ConnectionURL": "jdbc:derby:memory:metastore;create=true",
    "datanucleus.schema.autoCreateAll": "true",
    "hive.metastore.schema.verification": "false",
    # Hive 4's defaults name classes that only a whole Hive has.
    "metastore.expression.proxy": (
        "org.apache.hadoop.hive.metastore.DefaultPartitionExpressionProxy"
    ),
    "metastore.task.threads.always": "org.apache.hadoop.hive.metastore.events.EventCleanerTask",
}


class Metastore(Catalog):
    def __init__(self, port: int, s3_port: int) -> None:
        super().__init__(s3_port)
        self._port = port
        self.address = f"thrift://127.0.0.1:{port}"

    def _call(self, method: str, *arguments: object) -> Any:
        with closing(TBufferedTransport(TSocket("127.0.0.1", self._port))) as transport:
            transport.open()
            return getattr(Client(TBinaryProtocol(transport)), method)(*arguments)

    def _table(self, name: str) -> Any:
        return self._call("get_table_req", GetTableRequest(*name.split("."))).table

    def tables(self, database: str) -> list[str]:
        return sorted(self._call("get_all_tables", database))

    def entry(self, name: str) -> Entry:
        table = self._table(name)
        return Entry(
            table.sd.location,
            table.sd.inputFormat,
            [(column.name, column.type) for column in table.sd.cols],
            [(column.name, column.type) for column in table.partitionKeys],
            table.parameters,
            table.sd.serdeInfo.parameters,
        )

    def partitions(self, name: str) -> dict[tuple[str, ...], str]:
        try:
            listed = self._call("get_partitions", *name.split("."), -1)
        except NoSuchObjectException:
            return {}
        return {tuple(partition.values): partition.sd.location for partition in listed}

    def set_parameter(self, name: str, key: str, value: str) -> None:
        table = self._table(name)
        table.parameters[key] = value
        self._call("alter_table", *name.split("."), table)

    def drop_partition(self, name: str, *values: str) -> None:
        self._call("drop_partition", *name.split("."), values, False)

    def trino_settings(self, connector: str) -> dict[str, str]:
        return {**self._s3_for_trino, "hive.metastore.uri": self.address}

    def for_pyiceberg(self) -> HiveCatalog:
        return HiveCatalog("hive", uri=self.address, **self._s3_for_pyiceberg)


@contextmanager
def running_metastore(folder: Path, s3_port: int) -> Iterator[Metastore]:
    port, version = free_port(), os.environ.get("WEIR_HIVE", "2")
    settings = {**_SETTINGS, "hive.metastore.warehouse.dir": (folder / "warehouse").as_uri()}
    command = [
        shutil.which(tools.jdk_program("java")),
        *("-Xmx1g", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"),
        *(f"-D{key}={value}" for key, value in settings.items()),
        *("-cp", f"{Path(__file__).parent}:{tools.metastore_jars(version)}/*"),
        *(Path(__file__).with_name("StartMetastore.java"), port, version),
    ]
    environment = {"LC_ALL": "C.UTF-8", "PATH": os.defpath}
    with serving("the metastore", command, folder, environment, lambda: is_listening(port)):
        yield Metastore(port, s3_port)
