"""Installs a conda-forge package and its dependencies in a prefix. It needs no conda client."""

import asyncio
import sys

from rattler import VirtualPackage, install, solve


async def install_package(specification: str, prefix: str) -> None:
    records = await solve(["conda-forge"], [specification], virtual_packages=VirtualPackage.detect())
    await install(records, target_prefix=prefix, show_progress=False)


if __name__ == "__main__":
    asyncio.run(install_package(sys.argv[1], sys.argv[2]))
