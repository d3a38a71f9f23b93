"""Compiles Protobuf schemas with Google's own compiler."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from google.protobuf.message_factory import GetMessages


def message_types(folder: Path, **files: str) -> dict[str, Any]:
    """Returns the classes of the files' messages by their full names."""
    for name, text in files.items():
        (folder / f"{name}.proto").write_text(text)
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", "--include_imports", "-oall.bin"]
    subprocess.run([*command, *(f"{name}.proto" for name in files)], cwd=folder, check=True)
    types: dict[str, Any] = GetMessages(
        FileDescriptorSet.FromString((folder / "all.bin").read_bytes()).file
    )
    return types
