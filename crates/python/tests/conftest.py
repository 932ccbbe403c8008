"""Each test runs a script in a process of its own, as a process can be started only once."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

OPENCL_KERNELS = '''
import functools, numpy, pyopencl as cl

SOURCE = """kernel void bin_rows(int capacity) {
    int row = get_global_id(0);
    if (row >= capacity) KS_RAISE(RowOverflow, row, capacity);
    KS_TRACE(bin, row, capacity);
}
kernel void fill(global int *data) { data[get_global_id(0)] = 1; }
kernel void crash(global int *data) { data[1L << 44] = 1; }"""

@functools.cache
def open_device():
    context = cl.create_some_context(False)
    return context, cl.CommandQueue(context), cl.Program(context, SOURCE).build()

def launch(name, argument, **options):
    context, queue, program = open_device()
    return cl.Kernel(program, name)(queue, (100,), None, argument, **options)

def run_kernel(capacity, **options): return launch("bin_rows", numpy.int32(capacity), **options)
def run_fill(name="fill"): launch(name, cl.Buffer(open_device()[0], cl.mem_flags.READ_WRITE, 4 * 90))
'''
CUDA_KERNELS = """
import ctypes, os

def load_library(): return ctypes.CDLL(os.environ["SIMULATED_KERNELS"])
def run_kernel(capacity): load_library().run_kernel(capacity)
def run_trap(): load_library().run_trap()
"""


class Project:
    def __init__(self, directory):
        self.directory = directory
        self.environment = dict(os.environ)
        self.prefix = []
        self.write("kernels.py", OPENCL_KERNELS)

    def use_simulated_cuda(self):
        self.environment["LD_LIBRARY_PATH"] = str(Path(os.environ["SIMULATED_KERNELS"]).parent)
        self.write("kernels.py", CUDA_KERNELS)

    def use_command(self, *options):
        self.prefix = [Path(sys.executable).with_name("kernscope"), "run", "-o", "capture", *options, "--"]

    def write(self, name, text):
        (self.directory / name).write_text(textwrap.dedent(text))

    def call(self, *command):
        options = {"cwd": self.directory, "env": self.environment, "timeout": 300}
        return subprocess.run([*self.prefix, *command], capture_output=True, text=True, check=False, **options)

    def run(self, script):
        self.write("script.py", "import kernscope, os, pytest, sys\nfrom kernels import *\n" + textwrap.dedent(script))
        return self.call(sys.executable, "script.py")

    def check(self, script, status=0):
        """Runs a script of assertions to its end."""
        result = self.run(textwrap.dedent(script) + "\nprint('done')\n")
        assert (result.returncode, result.stdout) == (status, "done\n"), result.stderr
        return result

    def read_report(self):
        command = [Path(sys.executable).with_name("kernscope"), "report", self.directory / "capture", "--format", "json"]
        return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.fixture(params=["opencl", "simulated_cuda"])
def any_api_project(project, request):
    if request.param == "simulated_cuda":
        project.use_simulated_cuda()
    return project
