"""The build backend that pip calls. The wheel has both an executable and an extension module, so xtask builds it."""

import subprocess
import sys
from pathlib import Path


def build_wheel(wheel_directory: str, config_settings: object = None, metadata_directory: str | None = None) -> str:
    command = ["cargo", "xtask", "wheel", wheel_directory, sys.executable]
    return Path(subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()[-1]).name
