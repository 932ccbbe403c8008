"""`pytest --kernscope` fails each test whose launches had an error."""

import argparse
import os
from collections.abc import Generator
from contextlib import nullcontext
from typing import Any

import pytest

from ._session import start
from ._watcher import KernelError, Watcher

PLUGIN_NAME = "kernscope-checker"
# The supervisor sets it if it only prints the unhandled errors at exit.
NO_CAPTURE_VARIABLE = "KERNSCOPE_NO_CAPTURE"
FAILURE_KEY = pytest.StashKey[str | None]()


def take_failure(watcher: Watcher) -> str | None:
    """Returns the report of a block that fails."""
    try:
        watcher.check()
    except KernelError as failure:
        for error in failure.errors if os.environ.get(NO_CAPTURE_VARIABLE) else []:
            watcher.mark_handled(error.name)
        return str(failure)
    return None


class Checker:
    def __init__(self) -> None:
        # It covers the imports of the first conftest.py files.
        self.startup_watcher = Watcher().__enter__()

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        self.startup_watcher.__exit__(None, None, None)
        if failure := take_failure(self.startup_watcher):
            pytest.exit(f"a kernel failed before any test\n{failure}", pytest.ExitCode.TESTS_FAILED)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self) -> Generator[None, Any, None]:
        with Watcher() as watcher:
            report = (yield).get_result()
        if failure := take_failure(watcher):
            report.longrepr = f"{report.longrepr}\n{failure}" if report.failed else failure
            report.outcome = "failed"

    def watch_phase(self, item: pytest.Item) -> Generator[None, Any, None]:
        watcher = Watcher().__enter__()
        outcome = yield
        watcher.__exit__(*outcome.excinfo or (None, None, None))
        # An aborted test has no report, so its errors are left to the supervisor.
        if not (outcome.excinfo and isinstance(outcome.excinfo[1], (KeyboardInterrupt, pytest.exit.Exception))):
            item.stash[FAILURE_KEY] = take_failure(watcher)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Generator[None, Any, None]:
        yield from self.watch_phase(item)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, Any, None]:
        yield from self.watch_phase(item)

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_teardown(self, item: pytest.Item) -> Generator[None, Any, None]:
        yield from self.watch_phase(item)

    # As an exception of the test, the failure is subject to `xfail`. The hook must follow that of
    # pytest's unittest support, which replaces `call.excinfo`, so it is not `tryfirst`.
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> None:
        failure = item.stash.get(FAILURE_KEY, None)
        item.stash[FAILURE_KEY] = None
        if failure is None:
            return
        if call.excinfo is not None and not call.excinfo.errisinstance(pytest.skip.Exception):
            item.add_report_section(call.when, "kernscope", failure)
            return
        try:
            pytest.fail(failure, pytrace=False)
        except pytest.fail.Exception:
            call.excinfo = pytest.ExceptionInfo.from_current()


def enable_checker(config: pytest.Config, options: argparse.Namespace) -> None:
    checks = getattr(options, "kernscope_check", None)
    if not (getattr(options, "kernscope", False) or checks) or config.pluginmanager.has_plugin(PLUGIN_NAME):
        return

    # The supervisor needs the real stderr to explain a hang or a crash.
    capture_manager = config.pluginmanager.getplugin("capturemanager")
    try:
        with capture_manager.global_and_fixture_disabled() if capture_manager else nullcontext():
            start(check=checks)
    except (RuntimeError, ValueError) as error:
        raise pytest.UsageError(f"kernscope: {error}") from None
    config.pluginmanager.register(Checker(), PLUGIN_NAME)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("kernscope")
    group.addoption("--kernscope", action="store_true", help="fail each test whose kernel launches had an error")
    group.addoption("--kernscope-check", metavar="LIST", help="also add automatic checks: bounds, nan, div, uninit; or all")


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    enable_checker(early_config, early_config.known_args_namespace)


def pytest_configure(config: pytest.Config) -> None:
    enable_checker(config, config.option)
