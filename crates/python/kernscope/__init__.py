"""Errors, traces and events from OpenCL and CUDA kernels."""

from ._capture import Capture, IncompleteWarning, Report, open_capture
from ._native import Table
from ._records import Error, HostSite, Sample
from ._session import start
from ._watcher import KernelError, Watcher, raises, watch

__all__ = [
    "Capture",
    "Error",
    "HostSite",
    "IncompleteWarning",
    "KernelError",
    "Report",
    "Sample",
    "Table",
    "Watcher",
    "open_capture",
    "raises",
    "start",
    "watch",
]
