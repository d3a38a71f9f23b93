"""Installs a package of conda-forge: fetch_conda.py NAME=VERSION FOLDER.

Some programs work only in the folder that they were installed into. Given an earlier installation
instead of a name, this installs its packages again from the cache beside it.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(package: str, prefix: Path) -> None:
    cache = prefix.with_name("conda-cache")
    packages = await rattler.solve(
        ["conda-forge"],
        [package],
        gateway=rattler.Gateway(cache_dir=cache),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(packages, prefix, cache_dir=cache, show_progress=False)


async def install_again(earlier: Path, prefix: Path) -> None:
    packages: list[rattler.RepoDataRecord] = [
        rattler.PrefixRecord.from_path(file) for file in earlier.glob("conda-meta/*.json")
    ]
    cache = earlier.with_name("conda-cache")
    await rattler.install(packages, prefix, cache_dir=cache, show_progress=False)


if __name__ == "__main__":
    source, folder = sys.argv[1], Path(sys.argv[2]).resolve()
    is_folder = Path(source).is_dir()
    asyncio.run(install_again(Path(source), folder) if is_folder else install(source, folder))
    # rattler's threads can abort an interpreter that is shutting down.
    os._exit(0)
