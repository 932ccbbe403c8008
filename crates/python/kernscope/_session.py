"""Starts a supervisor for this process."""

import atexit
import ctypes
import os
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterable
from pathlib import Path

from . import _native
from ._lists import Items, Names, format_items, format_names

ADDRESS_VARIABLE = "KERNSCOPE_SUPERVISOR"
# These options of `kernscope run` decide how a program ends, which only its parent can.
RUN_ONLY_OPTIONS = {"error_exitcode", "fail_on", "quiet", "timeout"}

start_lock = threading.Lock()
started_arguments: list[str] = []
# The program may clear its environment after the start.
has_started = threading.Event()


def find_command() -> Path:
    # It takes longer to import than the rest of the package.
    from importlib import metadata

    # `pip install --target` records a path that it then does not use.
    candidates = [Path(__file__).parents[1] / "bin/kernscope"]
    candidates += [Path(str(file.locate())) for file in metadata.files("kernscope") or [] if file.match("bin/kernscope")]
    return next(filter(Path.is_file, candidates), candidates[-1])


def format_option(name: str, value: object) -> str:
    option = "--" + name.replace("_", "-")
    if value is True:
        return option
    return f"{option}={os.fspath(value) if isinstance(value, os.PathLike) else value}"


def start_supervisor(arguments: Iterable[str]) -> None:
    # The supervisor takes its stdin as the place for its report.
    command = [str(find_command()), "attach", *arguments, str(os.getpid())]
    report_descriptor = subprocess.DEVNULL if sys.__stderr__ is None else 2
    result = subprocess.run(command, stdin=report_descriptor, capture_output=True, check=False)
    if not result.stdout:
        message = result.stderr.decode(errors="replace").split("\n\n")[0].strip()
        raise RuntimeError(message.removeprefix("kernscope: ").removeprefix("error: "))

    environment = dict(os.fsdecode(assignment).split("=", 1) for assignment in result.stdout.split(b"\0")[:-1])
    cache_directory = Path(environment["KERNSCOPE_LAYERS"].split(":")[0]).parent
    os.environ.update(environment)
    for library in environment.get("LD_PRELOAD", "").split(":"):
        if Path(library).parent == cache_directory:
            ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
    # pyopencl reads its variable on import, and a cached binary has no sites.
    if "pyopencl" in sys.modules:
        vars(sys.modules["pyopencl"])["_PYOPENCL_NO_CACHE"] = True


def start(
    *,
    check: Names | None = None,
    trace: Names | None = None,
    item: Items | None = None,
    **options: str | float | os.PathLike[str] | None,
) -> None:
    """Starts watching this process and its children. Call it before the first OpenCL or CUDA call.

    The arguments are the long options of `kernscope run`, such as `check="bounds"`, `keep=1024` or `output="capture"`.
    Raises `RuntimeError` if one is invalid, or if a driver is already loaded. In a process that is already watched,
    only `check` applies, and to the programs that are built later.
    """
    if unsupported := RUN_ONLY_OPTIONS & options.keys():
        raise TypeError(f"`{min(unsupported)}` is an option of `kernscope run` only")
    options |= {"trace": format_names(trace), "item": format_items(item)}
    arguments = [format_option(name, value) for name, value in options.items() if value is not None and value is not False]
    checks = format_names(check) or None

    with start_lock:
        if not has_started.is_set() and ADDRESS_VARIABLE not in os.environ:
            start_supervisor(arguments + ([f"--check={checks}"] if checks else []))
            started_arguments.extend(arguments)
        elif ignored := [argument for argument in arguments if argument not in started_arguments]:
            warnings.warn(f"the process is already watched, so {' '.join(ignored)} is ignored", stacklevel=2)
        has_started.set()
    _native.add_checks(checks or "none")
    atexit.unregister(_native.report_bypassed_driver)
    atexit.register(_native.report_bypassed_driver)
