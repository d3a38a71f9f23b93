"""What the tests do with either kind of catalog."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

from pyiceberg.catalog import Catalog as IcebergCatalog

from harness.minio import PASSWORD, REGION, USER


@dataclass(frozen=True)
class Entry:
    location: str
    input_format: str
    # Each name with its type as Hive spells it.
    columns: list[tuple[str, str]]
    partition_keys: list[tuple[str, str]]
    parameters: Mapping[str, str]
    serde_parameters: Mapping[str, str]


class Catalog(ABC):
    """A table's name is `DATABASE.TABLE`."""

    # The value of weir's --catalog.
    address: str

    def __init__(self, s3_port: int) -> None:
        """Its tables are in the S3 server at that port."""
        s3 = {"s3.endpoint": f"http://127.0.0.1:{s3_port}", "s3.region": REGION}
        self._s3_for_pyiceberg = s3 | {"s3.access-key-id": USER, "s3.secret-access-key": PASSWORD}
        self._s3_for_trino = s3 | {
            "fs.native-s3.enabled": "true",
            "s3.path-style-access": "true",
            "s3.aws-access-key": USER,
            "s3.aws-secret-key": PASSWORD,
        }

    @abstractmethod
    def tables(self, database: str) -> list[str]: ...

    @abstractmethod
    def entry(self, name: str) -> Entry: ...

    @abstractmethod
    def partitions(self, name: str) -> dict[tuple[str, ...], str]:
        """The location of each partition. There are none if the table is not registered."""

    @abstractmethod
    def set_parameter(self, name: str, key: str, value: str) -> None: ...

    @abstractmethod
    def drop_partition(self, name: str, *values: str) -> None: ...

    @abstractmethod
    def trino_settings(self, connector: str) -> dict[str, str]: ...

    @abstractmethod
    def for_pyiceberg(self) -> IcebergCatalog: ...
