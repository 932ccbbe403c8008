import os
import sys
from pathlib import Path

import kernscope
import pytest


@pytest.mark.parametrize("is_under_command", [False, True])
def test_each_block_has_its_own_errors_and_selection(any_api_project, is_under_command):
    if is_under_command:
        any_api_project.use_command()
    result = any_api_project.check("""
        import pyarrow
        kernscope.start()
        for capacity, item, expected_items in [(97, 42, [42]), (100, None, []), (95, range(3, 6), [3, 4, 5])]:
            with kernscope.watch(item=item) as watcher:
                run_kernel(capacity)
            assert [error.count for error in watcher.errors] == [100 - capacity][:100 - capacity]
            assert pyarrow.table(watcher.traces)["item"].to_pylist() == expected_items
            assert pyarrow.table(watcher.events)["name"].to_pylist() == ["bin_rows"]

        [error] = watcher.errors
        sample = error.samples[0]
        assert (error.name, error.kernel, sample.launch, sample.values) == ("RowOverflow", "bin_rows", 3, {"row": 95, "capacity": 95})
        assert sample.host_site.file.endswith("kernels.py")
        with pytest.raises(kernscope.KernelError, match="raised 5 times") as failure:
            watcher.check()
        assert "5 errors" in str(failure.value) and "1 checked launch" in str(failure.value)
        assert "<pre>kernel" in watcher._repr_html_() and "--&gt;" in watcher._repr_html_()
    """, status=int(is_under_command))
    assert "error[RowOverflow]: raised 8 times" in result.stderr


def test_launch_before_a_block_is_not_its_own(any_api_project):
    result = any_api_project.check("""
        kernscope.start()
        for _ in range(50):
            run_kernel(99)
            with kernscope.watch() as watcher:
                run_kernel(100)
            watcher.check()
    """)
    assert "raised 50 times" in result.stderr


def test_block_does_not_wait_for_an_earlier_launch_behind_a_user_event(project):
    project.check("""
        kernscope.start()
        gate = cl.UserEvent(open_device()[0])
        launch = run_kernel(100, wait_for=[gate])
        with kernscope.watch() as watcher:
            pass
        gate.set_status(0)
        launch.wait()
        assert watcher.errors == []
    """)


def test_handled_errors_fail_nothing_and_count_once(project):
    project.use_command()
    project.check("""
        with kernscope.watch() as outer:
            with kernscope.raises("RowOverflow") as inner:
                run_kernel(97)
            run_kernel(98)
        assert (inner.errors[0].count, outer.errors[0].count, outer.errors[0].handled) == (3, 5, 3)
        with kernscope.watch() as later:
            outer.mark_handled("RowOverflow")
            run_kernel(99)
        for watcher in (outer, inner):
            watcher.mark_handled("RowOverflow")
            watcher.check()
        pytest.raises(kernscope.KernelError, later.check)
        with pytest.raises(AssertionError, match="no kernel reported `RowOverflow`"), kernscope.raises("RowOverflow"):
            run_kernel(100)
    """, status=1)
    assert [(error["count"], error["handled"]) for error in project.read_report()["errors"]] == [(6, 5)]


def test_run_with_only_handled_errors_passes(any_api_project):
    any_api_project.use_command()
    result = any_api_project.check('with kernscope.raises("RowOverflow"): run_kernel(90)')
    report = any_api_project.read_report()
    assert (report["errors"], report["handled"][0]["count"]) == ([], 10)
    assert "handled: `RowOverflow`, 10 times" in result.stderr


@pytest.mark.parametrize("is_under_command", [False, True])
def test_start_adds_automatic_checks(project, is_under_command):
    if is_under_command:
        project.use_command()
    project.check("""
        kernscope.start(check="bounds")
        with kernscope.raises("OutOfBoundsWrite") as watcher:
            run_fill()
        assert (watcher.errors[0].count, watcher.errors[0].object) == (10, "data")
    """)


def test_late_start_is_an_error(any_api_project):
    any_api_project.check("""
        if "load_library" in dir(): run_kernel(100)
        else: cl.create_some_context(False)
        pytest.raises(RuntimeError, kernscope.start).match("too late.*loaded the driver lib")
    """)


def test_invalid_arguments_name_their_cause(project):
    result = project.check("""
        pytest.raises(RuntimeError, kernscope.start, check="bonds").match("`bonds` is not one of")
        pytest.raises(RuntimeError, kernscope.start, kep=3).match("--kep")
        pytest.raises(TypeError, kernscope.start, timeout=3).match("`timeout`")
        pytest.raises(ValueError, kernscope.watch(item=-1).__enter__).match("item: `-1`")
        pytest.raises(OSError, kernscope.open_capture, "missing").match("missing")
        with kernscope.watch() as watcher:
            pytest.raises(RuntimeError, getattr, watcher, "errors").match("once it has ended")
        with pytest.warns(UserWarning, match="--keep=3 is ignored"):
            kernscope.start(keep=3)
        pytest.raises(ChildProcessError, os.wait)
    """)
    assert result.stderr == ""


def test_dropped_records_and_unchecked_kernels_are_not_silent(project):
    project.check("""
        kernscope.start(buffer="1K")
        with kernscope.watch(trace="bin") as watcher:
            run_kernel(100)
        with pytest.warns(kernscope.IncompleteWarning, match="dropped"):
            watcher.traces
    """)
    project.check("""
        kernscope.start()
        del os.environ["OPENCL_LAYERS"]
        with kernscope.watch() as watcher:
            cl.create_some_context(False)
        pytest.raises(kernscope.KernelError, watcher.check).match("does not intercept")
    """)


def test_program_that_was_built_before_the_import_gives_a_warning(project):
    project.use_command()
    project.write("main.py", """
        import kernels
        kernels.open_device()
        import kernscope
        with kernscope.watch(trace="bin") as watcher: kernels.run_kernel(100)
        watcher.traces
    """)
    assert "IncompleteWarning: notice[dropped]: a program that was built before" in project.call(sys.executable, "main.py").stderr


def test_threads_each_get_their_launches(project):
    result = project.check("""
        import concurrent.futures, pyarrow, threading
        kernscope.start()
        open_device()
        def run_block(item):
            with kernscope.watch(item=item) as watcher:
                run_kernel(99)
            return watcher.errors[0].count > 0 and set(pyarrow.table(watcher.traces)["item"].to_pylist()) == {item}
        assert all(concurrent.futures.ThreadPoolExecutor(4).map(run_block, range(100)))

        def repeat_blocks():
            while True:
                with kernscope.watch(trace="bin"): pass
        threading.Thread(target=repeat_blocks, daemon=True).start()
    """)
    assert "raised 100 times" in result.stderr


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_block_includes_its_child_processes(project, method):
    project.write("main.py", f"""
        import kernscope, kernels, multiprocessing

        def run_child():
            with kernscope.watch() as watcher:
                kernels.run_kernel(97)
            assert watcher.errors[0].count == 3

        if __name__ == "__main__":
            with kernscope.raises("RowOverflow") as watcher:
                child = multiprocessing.get_context("{method}").Process(target=run_child)
                child.start()
                child.join()
            print(child.exitcode, watcher.errors[0].count, watcher.errors[0].samples[0].pid == child.pid)
    """)
    result = project.call(sys.executable, "main.py")
    assert (result.stdout, result.stderr) == ("0 3 True\n", "")


def test_crash_is_reported_after_the_process_has_ended(project):
    result = project.run("kernscope.start()\nrun_fill('crash')\nopen_device()[1].finish()")
    assert "fault[SIGSEGV]: in `crash`, launch 1" in result.stderr


def test_cuda_fault_belongs_to_its_block(project):
    project.use_simulated_cuda()
    project.check("""
        with kernscope.watch() as watcher:
            run_kernel(100)
            run_trap()
        pytest.raises(kernscope.KernelError, watcher.check).match("in `trap`, launch 2")
    """)


def test_capture_opens_as_a_report_and_as_tables(project):
    project.check("kernscope.start(output='capture', trace='*')\nrun_kernel(98).wait()")
    project.check("""
        import duckdb, pandas, polars
        capture = kernscope.open_capture("capture")
        assert capture.report["errors"][0]["count"] == 2 and "error[RowOverflow]" in capture.report._repr_html_()
        traces = capture.traces(stage="b*", item=[1, range(5, 8)])
        frame = pandas.DataFrame.from_arrow(traces)
        assert (list(frame["item"]), str(frame["capacity"].dtype)) == ([1, 5, 6, 7], "int32")
        assert duckdb.sql("SELECT sum(capacity) FROM traces").fetchall() == [(4 * 98,)]
        assert polars.DataFrame(capture.events())["name"].to_list() == ["bin_rows"]
    """)


def test_package_works_in_the_newest_python(project):
    project.use_simulated_cuda()
    project.environment["PYTHONPATH"] = str(Path(kernscope.__file__).parents[1])
    script = "import kernscope, kernels\nwith kernscope.raises('RowOverflow'): kernels.run_kernel(1)"
    result = project.call(os.environ["NEWEST_PYTHON"], "-c", script)
    assert (result.returncode, result.stderr) == (0, "")


def test_manuals_example_runs(project):
    page = (Path(__file__).parents[3] / "docs/python.md").read_text()
    project.write("example.py", "".join(block.partition("```")[0] for block in page.split("```python\n")[1:]))
    result = project.call(sys.executable, "example.py")
    assert (result.returncode, result.stdout, result.stderr) == (0, page.split("```text\n")[1].partition("```")[0], "")
