"""Runs pyopencl's generated kernels, and checks them against numpy."""

import numpy
import pyopencl
import pyopencl.array

queue = pyopencl.CommandQueue(pyopencl.create_some_context(interactive=False))
numbers = numpy.random.default_rng(1).integers(0, 1000, 5000, dtype=numpy.int32)
array = pyopencl.array.to_device(queue, numbers)
assert ((3 * array + 1).get() == 3 * numbers + 1).all()
assert (pyopencl.array.cumsum(array).get() == numbers.cumsum()).all()
print(pyopencl.array.sum(array).get())
