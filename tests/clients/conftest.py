from collections import Counter, defaultdict
from pathlib import Path

import pytest

pytest.register_assert_rewrite("harness")

from harness import HERE, INCLUDE, LIBRARY, ROOT, compile_abi_cases, compile_for_ompi, run  # noqa: E402
from needs import IS_CI, PREFIX, require  # noqa: E402

# They share Cargo's folders and the wheel, so one process runs them all, in order.
BUILDERS = {"test_install.py", "test_python.py", "test_torch.py"}


def pytest_configure(config):
    config.addinivalue_line("markers", "needs(*names): what the test needs, by the names in needs.py")
    config.addinivalue_line("markers", "alone: the test depends on timing, so no other may run beside it")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.name in BUILDERS:
            item.add_marker(pytest.mark.xdist_group("builders"))


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    for marker in item.iter_markers("needs"):
        require(*marker.args)


def unmet_need(report):
    reason = report.longrepr[2].removeprefix("Skipped: ") if isinstance(report.longrepr, tuple) else ""
    return reason.removeprefix(PREFIX) if reason.startswith(PREFIX) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A test that did not run has shown nothing, so a skip is a failure, except for an unmet need outside CI."""
    report = yield
    if report.skipped and (IS_CI or not unmet_need(report)):
        report.outcome, report.longrepr = "failed", f"skipped, which is not allowed: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"skipped, which is not allowed: {report.longrepr}"
    return report


def pytest_terminal_summary(terminalreporter):
    left_out = defaultdict(Counter)
    for report in terminalreporter.stats.get("skipped", []):
        file, test = report.nodeid.partition("[")[0].split("::", 1)
        left_out[unmet_need(report)][f"{Path(file).name}: {test}"] += 1
    for need, tests in left_out.items():
        terminalreporter.line(f"Left out, since they need {need}:")
        for test, cases in tests.items():
            terminalreporter.line(f"  {test}" + (f" ({cases} cases)" if cases > 1 else ""))


@pytest.fixture(scope="session", autouse=True)
def built_library():
    if not LIBRARY.exists():
        pytest.exit(f"{LIBRARY} is missing: run `cargo build --release`", 1)


@pytest.fixture(autouse=True)
def in_scratch_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def abi(tmp_path_factory):
    return compile_abi_cases(tmp_path_factory.mktemp("build") / "abi", INCLUDE)


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    return compile_for_ompi(tmp_path_factory.mktemp("build") / "programs", HERE / "mpi/programs.c", "-lmpi")


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    return compile_abi_cases(tmp_path_factory.mktemp("build") / "cluster", INCLUDE, "cluster")


@pytest.fixture(scope="session")
def fake_gpu(tmp_path_factory):
    """The variables for the fake driver of tests/gpu."""
    folder = tmp_path_factory.mktemp("fake-gpu")
    run(ROOT / "tests/gpu/fake/build", folder).succeeded()
    return {"LD_LIBRARY_PATH": str(folder), "ALLHANDS_SUMMARY": "y"}
