"""Gives a block of code the errors and traces of its own launches."""

from __future__ import annotations

import os
import warnings
from functools import cached_property
from types import TracebackType

from . import _native
from ._capture import IncompleteWarning, Report, warn_of_losses
from ._lists import Items, Names, format_items, format_names
from ._records import Error, convert_error
from ._session import ADDRESS_VARIABLE, has_started, start


class KernelError(Exception):
    """A kernel reported an error or faulted, or errors may have gone unreported. Its text is the report."""

    errors: list[Error]


class Watcher:
    """The result of `watch`. Its attributes are available once the block has ended."""

    def __init__(self, trace: str | None = None, item: str | None = None) -> None:
        self._selection = trace, item
        self._watch: _native.Watch | None = None
        self._handled_names: set[str] = set()
        self._is_interrupted = False

    def __enter__(self) -> Watcher:  # noqa: PYI034
        if self._watch is not None:
            raise RuntimeError("a watcher covers one block; call kernscope.watch() again")
        if not has_started.is_set() and ADDRESS_VARIABLE not in os.environ:
            start()
        self._watch = _native.Watch(*self._selection)
        return self

    def __exit__(self, kind: type[BaseException] | None, value: BaseException | None, traceback: TracebackType | None) -> None:
        self._is_interrupted = isinstance(value, KeyboardInterrupt)
        self._get_watch().end_block(should_wait=not self._is_interrupted)

    def _warn_if_interrupted(self) -> None:
        if self._is_interrupted:
            warnings.warn("the block was interrupted, so its pending launches are left out", IncompleteWarning, stacklevel=3)

    def _get_watch(self) -> _native.Watch:
        if self._watch is None:
            raise RuntimeError("use the watcher in a `with` statement")
        return self._watch

    @cached_property
    def _reader(self) -> _native.CaptureReader:
        return self._get_watch().get_excerpt() or _native.Watch.create_empty_excerpt()

    @cached_property
    def report(self) -> Report:
        """The block's report, which also has its faults, failed calls and notices."""
        return Report(self._reader)

    @cached_property
    def _errors(self) -> list[Error]:
        return [convert_error(error) for error in self.report["errors"] + self.report["handled"]]

    @property
    def errors(self) -> list[Error]:
        """The errors and warnings, handled or not. Those that the config file suppresses are left out."""
        self._warn_if_interrupted()
        if self._get_watch().get_excerpt() is None:
            return []
        warn_of_losses(self._reader, includes_records=False)
        return self._errors

    @property
    def traces(self) -> _native.Table:
        """The trace records, with one typed column for each value."""
        self._warn_if_interrupted()
        warn_of_losses(self._reader, includes_records=True)
        return self._reader.open_traces(*self._selection)

    @property
    def events(self) -> _native.Table:
        """The commands that the block enqueued."""
        warn_of_losses(self._reader, includes_records=True)
        return self._reader.open_events()

    def mark_handled(self, name: str) -> None:
        """Marks the block's errors called `name` as handled, so that they fail neither `check`, a test nor the run."""
        self._get_watch().mark_handled(name)
        self._handled_names.add(name)

    def check(self) -> None:
        """Raises `KernelError` for an unhandled error or a fault, or if errors may have gone unreported."""
        self._warn_if_interrupted()
        if self._get_watch().get_excerpt() is None:
            return
        failing = (error for error in self.report["errors"] if error["name"] not in self._handled_names)
        has_error = any(error["severity"] == "error" for error in failing)
        if has_error or self.report["faults"] or self._reader.list_loss_notices(includes_records=False):
            error = KernelError(str(self.report))
            error.errors = self._errors
            raise error

    def _repr_html_(self) -> str:
        return self.report._repr_html_()


class ExpectingWatcher(Watcher):
    def __init__(self, name: str) -> None:
        super().__init__()
        self._name = name

    def __exit__(self, kind: type[BaseException] | None, value: BaseException | None, traceback: TracebackType | None) -> None:
        __tracebackhide__ = True
        super().__exit__(kind, value, traceback)
        if kind is not None:
            return
        suppressed = [finding for finding in self.report["suppressed"] if finding["finding"] == "error"]
        if all(error["name"] != self._name for error in self.report["errors"] + self.report["handled"] + suppressed):
            raise AssertionError(f"no kernel reported `{self._name}`\n{self.report}")
        self.mark_handled(self._name)


def watch(trace: Names | None = None, item: Items | None = None) -> Watcher:
    """Watches a `with` block. Leaving the block waits for its launches.

    `trace` has globs of the stages to record, and `item` the items. `item` alone selects every stage.
    """
    return Watcher(format_names(trace), format_items(item))


def raises(name: str) -> Watcher:
    """As `watch`, but raises `AssertionError` unless a kernel reports the error `name`, and marks that as handled."""
    return ExpectingWatcher(name)
