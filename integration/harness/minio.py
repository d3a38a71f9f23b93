"""A real S3 server on loopback, and the settings that keep every client on it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import HTTPConnection
from pathlib import Path

from pyarrow import fs

from harness import tools
from harness.loopback import free_port
from harness.object_store import ObjectStore, path_of
from harness.server import serving

BUCKET = "lake"
USER = "weir-tests"
PASSWORD = "only-on-loopback"
REGION = "us-east-1"


def client_environment(port: int) -> dict[str, str]:
    """With static credentials and an endpoint, no client looks for a cloud's."""
    return {
        "AWS_ACCESS_KEY_ID": USER,
        "AWS_SECRET_ACCESS_KEY": PASSWORD,
        "AWS_REGION": REGION,
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ALLOW_HTTP": "true",
        "AWS_EC2_METADATA_DISABLED": "true",
        "NO_PROXY": "127.0.0.1",
    }


class Minio(ObjectStore):
    def upload_parts(self, url: str) -> int:
        """S3 ends a multipart upload's entity tag with the number of its parts."""
        with self.files.open_input_file(path_of(url)) as file:
            _, _, parts = file.metadata()["ETag"].decode().strip('"').partition("-")
        return int(parts or 1)


@contextmanager
def running_minio(folder: Path) -> Iterator[Minio]:
    """Also points this process's environment, and so its children's, at the server."""
    port = free_port()
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        del os.environ[name]
    os.environ.update(client_environment(port))
    settings = {
        "HOME": str(folder),
        "MINIO_ROOT_USER": USER,
        "MINIO_ROOT_PASSWORD": PASSWORD,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
    }
    command = [tools.minio_server(), "server", folder / "data", "--address", f"127.0.0.1:{port}"]
    with serving("MinIO", command, folder, settings, lambda: _is_ready(port)):
        files = fs.S3FileSystem(
            access_key=USER,
            secret_key=PASSWORD,
            region=REGION,
            endpoint_override=f"127.0.0.1:{port}",
            scheme="http",
            allow_bucket_creation=True,
        )
        files.create_dir(BUCKET)
        yield Minio(port, files)


def _is_ready(port: int) -> bool:
    connection = HTTPConnection("127.0.0.1", port, timeout=5)
    try:
        connection.request("GET", "/minio/health/cluster")
        return connection.getresponse().status == 200
    except OSError:
        return False
    finally:
        connection.close()
