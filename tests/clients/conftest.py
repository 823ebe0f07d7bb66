import pytest

pytest.register_assert_rewrite("harness")

from harness import HERE, INCLUDE, LIBRARY, PEERS, compile_abi_cases, compile_for_ompi  # noqa: E402


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    """A test that did not run has shown nothing, so a skip is a failure."""
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"skipped, which is not allowed: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    report = yield
    if report.skipped:
        report.outcome, report.longrepr = "failed", f"skipped, which is not allowed: {report.longrepr}"
    return report


@pytest.fixture(scope="session", autouse=True)
def prerequisites():
    for path, remedy in (LIBRARY, "cargo build --release"), (PEERS / "mpi4py", "tests/clients/install"):
        if not path.exists():
            pytest.exit(f"{path} is missing: run `{remedy}`", 1)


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
