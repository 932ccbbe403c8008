import sys
from xml.etree import ElementTree

import pytest

TESTS = """
    import kernscope, pytest
    from kernels import run_kernel

    @pytest.fixture
    def bad_fixture(): run_kernel(99)

    def test_before(): run_kernel(100)
    def test_overflow(): run_kernel(97)
    def test_after(): run_kernel(100)
    def test_overflow_again(): run_kernel(96)
    def test_fixture(bad_fixture): pass
    def test_skip_after_error(): run_kernel(1), pytest.skip()
    @pytest.mark.xfail(strict=True)
    def test_known_bug(): run_kernel(1)
    def test_expected():
        with kernscope.raises("RowOverflow"): run_kernel(1)
    def test_expected_once_only():
        with kernscope.raises("RowOverflow"): run_kernel(1)
        run_kernel(98)
"""


def run_pytest(project, *options):
    """Returns the process's result, and the message of each test that failed."""
    result = project.call(sys.executable, "-m", "pytest", "--junitxml=junit.xml", *options)
    cases = ElementTree.parse(project.directory / "junit.xml").iter("testcase")
    return result, {case.get("name"): problem.text for case in cases for problem in case if problem.tag in ("failure", "error")}


@pytest.mark.parametrize("options", [[], ["-n", "2"]], ids=["serial", "xdist"])
def test_only_tests_with_errors_fail(any_api_project, options):
    any_api_project.write("test_kernels.py", TESTS)
    result, messages = run_pytest(any_api_project, "--kernscope", *options)
    expected_counts = {"overflow": 3, "overflow_again": 4, "fixture": 1, "skip_after_error": 99, "expected_once_only": 101}
    assert (result.returncode, messages.keys(), result.stderr) == (1, {f"test_{name}" for name in expected_counts}, "")
    for name, count in expected_counts.items():
        assert f"error[RowOverflow]: raised {count} time" in messages[f"test_{name}"]


def test_unittest_skip_does_not_hide_an_error(project):
    tests = """
        import unittest
        from kernels import run_kernel

        class Kernels(unittest.TestCase):
            def test_skipped(self): run_kernel(97), self.skipTest("no reason")
            def test_clean(self): run_kernel(100)
    """
    project.write("test_kernels.py", tests)
    result, messages = run_pytest(project, "--kernscope")
    assert (result.returncode, messages.keys()) == (1, {"test_skipped"})
    assert "error[RowOverflow]: raised 3 times" in messages["test_skipped"]


def test_failed_import_keeps_its_kernel_error(project):
    project.write("test_kernels.py", "from kernels import run_kernel\nrun_kernel(97)\nraise ValueError('wrong result')")
    [message] = run_pytest(project, "--kernscope")[1].values()
    assert "wrong result" in message and "error[RowOverflow]: raised 3 times" in message


def test_plugin_does_nothing_unless_asked(project):
    project.write("test_environment.py", "import os\ndef test_environment(): assert 'OPENCL_LAYERS' not in os.environ")
    assert run_pytest(project)[0].returncode == 0


def test_option_adds_automatic_checks(project):
    project.write("test_fill.py", "import kernels\ndef test_fill(): kernels.run_fill()")
    assert "error[OutOfBoundsWrite]" in run_pytest(project, "--kernscope-check=bounds")[1]["test_fill"]
    result = project.call(sys.executable, "-m", "pytest", "--kernscope-check=bonds")
    assert (result.returncode, "`bonds` is not one of" in result.stderr) == (4, True)


@pytest.mark.parametrize("name", ["conftest.py", "test_import.py"])
def test_error_during_an_import_fails_the_session(project, name):
    project.write("test_nothing.py", "def test_nothing(): pass")
    project.write(name, "import kernels\nkernels.run_kernel(97)")
    result = project.call(sys.executable, "-m", "pytest", "--kernscope")
    assert result.returncode in (1, 2) and "raised 3 times" in result.stdout + result.stderr
