"""Tables on local disk, registered in Trino's file metastore, which is a tree of JSON files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness import table_files, tools
from harness.rows import Row
from harness.trino import Trino

_SCHEMA = "lake"
# Trino takes a table for one of Hudi by its input format.
_HUDI_FORMAT = {
    "serde": "org.apache.hadoop.hive.ql.io.parquet.serde.ParquetHiveSerDe",
    "inputFormat": "org.apache.hudi.hadoop.HoodieParquetInputFormat",
    "outputFormat": "org.apache.hadoop.hive.ql.io.parquet.MapredParquetOutputFormat",
}


class FileCatalog:
    def __init__(self, trino: Trino, folder: Path) -> None:
        self._trino = trino
        self._folder = folder
        database = {"writerVersion": tools.TRINO_VERSION, "parameters": {}}
        _store(folder / f".{_SCHEMA}.trinoSchema", database)
        self._name = trino.add_catalog(
            {
                "hive.metastore": "file",
                "hive.metastore.catalog.dir": _location(folder),
                "fs.local.enabled": "true",
                "local.location": "/",
            }
        )

    def register(self, table: Path, columns: Mapping[str, str], partition_by: str) -> None:
        """Registers a table with the partitions that it has now. The types are Hive's."""
        entry = self._folder / _SCHEMA / table.name
        fields = [{"name": name, "type": kind, "properties": {}} for name, kind in columns.items()]
        data_columns = [field for field in fields if field["name"] != partition_by]
        common: dict[str, Any] = {"parameters": {}, "serdeParameters": {}, "columnStatistics": {}}
        description = {
            "writerVersion": tools.TRINO_VERSION,
            "tableType": "EXTERNAL_TABLE",
            "dataColumns": data_columns,
            "partitionColumns": [field for field in fields if field["name"] == partition_by],
            "originalStorageFormat": _HUDI_FORMAT,
            "externalLocation": _location(table),
        }
        _store(entry / ".trinoSchema", common | description)
        for value in table_files.partitions(table):
            partition = {
                "columns": data_columns,
                "storageFormat": "PARQUET",
                "externalLocation": _location(table / value),
            }
            _store(entry / f"{partition_by}={value}" / ".trinoSchema", common | partition)

    def read(self, table: Path) -> list[Row]:
        return self._trino.sql(f"SELECT * FROM {self._name}.{_SCHEMA}.{table.name}")


def _location(path: Path) -> str:
    return f"local://{path}"


def _store(file: Path, content: Mapping[str, Any]) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(content))
