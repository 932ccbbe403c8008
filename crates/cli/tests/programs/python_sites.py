"""Enqueues markers from many kinds of Python stack, and prints the host site that each should have.

The argument is the path of python_binding.c, compiled. The expected sites come from the interpreter's own frames.
"""

import _thread
import ctypes
import json
import sys
import threading

binding = ctypes.CDLL(sys.argv[1])
binding.create_queue()
expected_sites = []

LIBRARY_SOURCE = """
def forward(function, *arguments):
    return function(*arguments)

class Layer:
    def __init__(self, function):
        list(map(function, [0]))
"""


def expect_site(native_depth=0):
    """Records the caller's line, and returns `native_depth` as the argument of `enqueue_marker`."""
    frame = sys._getframe(1)
    expected_sites.append(
        {
            "function": frame.f_code.co_name,
            "file": frame.f_code.co_filename,
            "line": frame.f_lineno,
        }
    )
    return native_depth


def load_source(source, file_name):
    namespace = {"binding": binding, "expect_site": expect_site}
    exec(compile(source, file_name, "exec"), namespace)  # noqa: S102
    return namespace


def call_through_libraries():
    for file_name in [
        "/venv/lib/site-packages/torch/nn/module.py",
        "/usr/lib/python3/dist-packages/cupy/core.py",
        "/opt/lib/python3.12/contextlib.py",
        "/tmp/torchinductor_user/ab/wrapper.py",
        "/scratch/ab/cab" + "x" * 49 + ".py",
        "/home/user/.triton/cache/launcher.py",
        "<eval_with_key>.3",
    ]:
        library = load_source(LIBRARY_SOURCE, file_name)
        library["forward"](library["forward"], binding.enqueue_marker, expect_site(50))

    # After enough calls, the interpreter specializes the constructor and inserts a frame of its own.
    layer = library["Layer"]
    for _ in range(100):
        layer(expect_site() or binding.enqueue_marker)


def call_from_generator():
    def generate():
        for _ in range(2):
            yield binding.enqueue_marker(expect_site())

    list(generate())
    [binding.enqueue_marker(expect_site()) for _ in range(2)]


def call_from_unusual_names():
    class FileName(str):
        pass

    for file_name in [
        "/home/torch/train.py",
        "/café.py",
        "/训练.py",
        "/🐍.py",
        FileName("/subclass.py"),
    ]:
        load_source(
            "def étape():"
            + "\n" * 5000
            + "    binding.enqueue_marker(expect_site())\nétape()",
            file_name,
        )


def call_from_reused_addresses():
    """Each code object is freed before the next, which differs only in its line or its file."""
    for index in range(200):
        source = (
            "pass" + "\n" * (1 + index % 7) + "binding.enqueue_marker(expect_site())"
        )
        load_source(source, f"/user{index // 50}.py")
    for index in range(50):
        directory = ["site-packages", "user-packages"][index % 2]
        source = (
            "def forward(is_user): binding.enqueue_marker(is_user and expect_site())"
        )
        forward = load_source(source, f"/{directory}/reused.py").pop("forward")
        forward(index % 2 or expect_site())
        del forward


def call_with_only_library_frames():
    source = "def run(lock):\n    inner(expect_site())\n    lock.release()\ndef inner(depth): binding.enqueue_marker(depth)"
    lock = _thread.allocate_lock()
    lock.acquire()
    _thread.start_new_thread(
        load_source(source, "/site-packages/worker.py")["run"], (lock,)
    )
    lock.acquire()


def call_while_another_thread_holds_the_gil():
    def hold_gil():
        binding.wait_until_call_starts()
        ctypes.PyDLL(sys.argv[1]).hold_gil_during_call()

    thread = threading.Thread(target=hold_gil)
    thread.start()
    binding.enqueue_while_gil_is_held(expect_site())
    thread.join()


binding.enqueue_marker(expect_site())
call_through_libraries()
call_from_generator()
call_from_unusual_names()
call_from_reused_addresses()
call_with_only_library_frames()
call_while_another_thread_holds_the_gil()
print(json.dumps(expected_sites))
