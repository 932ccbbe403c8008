"""python_module.py SCENARIO ARGUMENT: prints the time of one use of the module, or of its baseline."""

import contextlib
import sys
import time
from collections.abc import Callable
from typing import Any

import kernscope
import pandas

SOURCE = "kernel void k(uint limit) { KS_CHECK(get_global_id(0) < limit, limit); }"


def prepare_launch() -> Callable[[], Any]:
    import numpy
    import pyopencl

    context = pyopencl.create_some_context(interactive=False)
    queue = pyopencl.CommandQueue(context)
    kernel = pyopencl.Program(context, SOURCE).build().k
    return lambda: kernel(queue, (64,), None, numpy.uint32(64)).wait()


def prepare_scenario(scenario: str, argument: str) -> Callable[[], Any]:
    if scenario == "capture":
        return lambda: pandas.DataFrame.from_arrow(kernscope.open_capture(argument).traces())
    if scenario == "text":
        return lambda: pandas.read_csv(argument, sep=" ", names=["item", "value", "limit", "count"])

    kernscope.start()
    open_block: Callable[[], Any] = kernscope.watch if scenario.startswith("watch") else contextlib.nullcontext
    run_body = prepare_launch() if scenario.endswith("launch") else lambda: None
    run_body()

    def run_blocks() -> None:
        for _ in range(int(argument)):
            with open_block() as watcher:
                run_body()
            if watcher:
                watcher.check()

    return run_blocks


run_scenario = prepare_scenario(*sys.argv[1:])
start_time = time.perf_counter_ns()
result = run_scenario()
print("sample", time.perf_counter_ns() - start_time, file=sys.stderr)
