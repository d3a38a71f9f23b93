"""Microsoft's emulator of Azure's blob store, on loopback."""

import base64
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyarrow import fs

from harness import tools
from harness.loopback import free_port
from harness.object_store import ObjectStore
from harness.server import is_listening, serving

ACCOUNT = "weirtests"
CONTAINER = "lake"
KEY = base64.b64encode(b"only-on-loopback").decode()


def client_environment(port: int) -> dict[str, str]:
    """With a key and an endpoint, no client looks for a cloud's."""
    return {
        "AZURE_STORAGE_ACCOUNT_NAME": ACCOUNT,
        "AZURE_STORAGE_ACCOUNT_KEY": KEY,
        "AZURE_STORAGE_ENDPOINT": f"http://127.0.0.1:{port}/{ACCOUNT}",
        "AZURE_ALLOW_HTTP": "true",
    }


@contextmanager
def running_azurite(folder: Path) -> Iterator[ObjectStore]:
    port = free_port()
    command = [
        *(shutil.which("node"), tools.azurite_server()),
        *("--blobHost", "127.0.0.1", "--blobPort", port),
        *("--inMemoryPersistence", "--disableTelemetry", "--skipApiVersionCheck", "--silent"),
    ]
    settings = {"AZURITE_ACCOUNTS": f"{ACCOUNT}:{KEY}"}
    with serving("Azurite", command, folder, settings, lambda: is_listening(port)):
        files = fs.AzureFileSystem(
            ACCOUNT,
            account_key=KEY,
            blob_storage_authority=f"127.0.0.1:{port}",
            blob_storage_scheme="http",
            dfs_storage_authority=f"127.0.0.1:{port}",
            dfs_storage_scheme="http",
        )
        files.create_dir(CONTAINER)
        yield ObjectStore(port, files)
