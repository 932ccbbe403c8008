"""Reads a capture."""

import html
import json
import warnings
from functools import cached_property
from os import PathLike
from typing import Any

from . import _native
from ._lists import Items, Names, format_items, format_names


class IncompleteWarning(UserWarning):
    """Errors or records may be missing from a result."""


def warn_of_losses(reader: _native.CaptureReader, includes_records: bool) -> None:
    for notice in reader.list_loss_notices(includes_records):
        warnings.warn(notice, IncompleteWarning, stacklevel=3)


class Report(dict[str, Any]):
    """The JSON report. `str` gives the text report, and Jupyter shows that."""

    def __init__(self, reader: _native.CaptureReader) -> None:
        super().__init__(json.loads(reader.format_json()))
        self._text = reader.format_text()

    def __str__(self) -> str:
        return self._text

    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(self._text)}</pre>"


class Capture:
    """The capture of a run, or of a job."""

    def __init__(self, reader: _native.CaptureReader) -> None:
        self._reader = reader

    @cached_property
    def report(self) -> Report:
        return Report(self._reader)

    def traces(self, stage: Names | None = None, item: Items | None = None) -> _native.Table:
        """Returns the trace records of the stages that match the globs `stage`, and of the items `item`."""
        warn_of_losses(self._reader, includes_records=True)
        return self._reader.open_traces(format_names(stage), format_items(item))

    def events(self) -> _native.Table:
        """Returns the commands and user events."""
        warn_of_losses(self._reader, includes_records=True)
        return self._reader.open_events()

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


def open_capture(path: str | PathLike[str], rank: int | None = None) -> Capture:
    """Opens the capture directory `path`, or only one `rank` of its job. Raises `OSError` if it cannot be read."""
    return Capture(_native.open_capture(path, rank))
