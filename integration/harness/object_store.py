"""The objects in a store, as a client other than weir sees them."""

from dataclasses import dataclass
from pathlib import Path

from pyarrow import fs


@dataclass(frozen=True)
class ObjectStore:
    port: int
    files: fs.FileSystem

    def names(self, url: str) -> list[str]:
        """The objects under a URL, relative to it."""
        found = self.files.get_file_info(
            fs.FileSelector(path_of(url), recursive=True, allow_not_found=True)
        )
        return sorted(info.path.removeprefix(f"{path_of(url)}/") for info in found if info.is_file)

    def put(self, url: str, content: bytes) -> None:
        with self.files.open_output_stream(path_of(url), compression=None) as file:
            file.write(content)

    def download(self, url: str, folder: Path) -> Path:
        """Copies a table to where Spark can read it."""
        for name in self.names(url):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with self.files.open_input_file(f"{path_of(url)}/{name}") as file:
                (folder / name).write_bytes(file.read())
        return folder


def path_of(url: str) -> str:
    """The bucket or the container, and the path in it."""
    return url.partition("://")[2]
