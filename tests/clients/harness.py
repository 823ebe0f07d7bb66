"""Builds and runs client programs against the library, each with a time limit."""

import contextlib
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import pytest
from needs import PEERS, ROOT, require_for

HERE = Path(__file__).resolve().parent
INCLUDE = ROOT / "components/capi/include"
BENCH = ROOT / "tools/bench"
LIBRARY = Path(os.environ.get("ALLHANDS_TEST_LIB", ROOT / "target/release/libucc.so")).resolve()
ALLHANDS = LIBRARY.with_name("allhands")
OMPI = PEERS / "ompi"
DEBIAN_UCX = PEERS / "debian-ucx"
UCX_FOLDERS = {"1.13": DEBIAN_UCX / "usr/lib/x86_64-linux-gnu", "1.22": OMPI / "lib"}

SUMMARY = re.compile(r"allhands: summary: rank (\d+): (\w+): (\d+) served, (\d+) declined")


@dataclass(repr=False)
class Outcome:
    code: int
    output: str
    seconds: float

    def __repr__(self):
        return f"<exit status {self.code} after {self.seconds:.1f} s>"

    def succeeded(self):
        assert self.code == 0
        return self

    def summary(self):
        """{(rank, collective): (served, declined)}"""
        rows = {}
        for rank, name, served, declined in SUMMARY.findall(self.output):
            before = rows.get((int(rank), name), (0, 0))
            rows[int(rank), name] = (before[0] + int(served), before[1] + int(declined))
        return rows

    def served(self, ranks, may_decline=(), **at_least):
        """Open MPI falls back silently, so success counts only if each rank had these calls served and no others declined."""
        self.succeeded()
        assert at_least
        rows = self.summary()
        assert not {key: declined for key, (_, declined) in rows.items() if declined and key[1] not in may_decline}
        for rank in range(ranks):
            for name, calls in at_least.items():
                assert rows.get((rank, name), (0, 0))[0] >= calls, f"rank {rank} had too few {name} calls served"
        return self

    def carried_by(self, transport):
        """Needs UCC_COLL_TRACE=info."""
        assert set(re.findall(r"coll_init: .*\{(?:TL_SHM, )?TL_(TCP|UCP)\}", self.output)) == {transport.upper()}
        return self

    def diagnosis(self):
        """The first line of the library's first error message."""
        lines = re.findall(r"^allhands: (?!summary:).*", self.output, re.MULTILINE)
        assert lines, "the library said nothing"
        return lines[0]


def session_members(session):
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            state, _parent, _group, owner = stat.read_text().rpartition(")")[2].split()[:4]
            if int(owner) == session and state != "Z":
                yield int(stat.parent.name)


def end_session(process):
    """mpirun gives each rank a process group of its own, so only the session holds them all."""
    process.terminate()
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(3)
    while members := list(session_members(process.pid)):
        for pid in members:
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.01)
    process.wait()


def environment(env=None):
    """This process's variables without the user's own settings, and `env`."""
    clean = {name: value for name, value in os.environ.items() if not re.match(r"(\w+_)?UCC_|UCX_|ALLHANDS_|OMPI_MCA_", name)}
    return clean | {"UCC_CONFIG_FILE": "", **(env or {})}


def run(*command, env=None, limit=60):
    """Runs a command without the user's own settings. Its output is shown when the test fails."""
    require_for(command, env)
    command = [str(word) for word in command]
    clean = environment(env)
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        began = time.monotonic()
        process = subprocess.Popen(command, env=clean, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        try:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(limit)
            code, seconds = process.returncode, time.monotonic() - began
        finally:
            end_session(process)
        log.seek(0)
        output = log.read()
    print("$", *(f"{name}={value}" for name, value in (env or {}).items()), *command, f"\n{output[-6000:]}")
    if code is None:
        pytest.fail(f"still running after {limit} s", pytrace=False)
    return Outcome(code, output, seconds)


def compile_c(output, *arguments):
    run("gcc", "-O1", "-g", "-Wall", "-Wextra", "-Werror", "-D_GNU_SOURCE", "-pthread", "-o", output, *arguments).succeeded()
    return output


def compile_abi_cases(output, include, folder="abi"):
    sources = [*HERE.glob("rig/*.c"), *HERE.glob(f"{folder}/*.c")]
    return compile_c(output, f"-I{include}", f"-I{HERE}/rig", *sources, LIBRARY)


def compile_for_ompi(output, source, *libraries):
    return compile_c(output, f"-I{OMPI}/include", source, f"-L{OMPI}/lib", f"-Wl,-rpath,{OMPI}/lib", *libraries)


def run_case(program, *arguments, **env):
    """The file is not named after its SONAME, so it is preloaded rather than searched for."""
    return run(program, *arguments, env={"LD_PRELOAD": str(LIBRARY), **env}, limit=30)


def run_on_hosts(layout, program, case, *, setup=":", limit=30, **env):
    """Runs a case on fake hosts, traced, after the shell commands in `setup` have run on the login node."""
    command = ["sh", "-ec", f'{setup}\nexec "$@"', "sh", "env", f"LD_PRELOAD={LIBRARY}", program, case, rank_count(layout)]
    return run(BENCH / "hosts", layout, "--", *command, env={"UCC_COLL_TRACE": "info", **env}, limit=limit)


def mpirun(layout, *command, rig=(), before=(), preload=(), limit=60, **env):
    """Runs under stock Open MPI. `layout` is a number of ranks, or the ranks on each fake host, such as "2,1"."""
    hosts = [BENCH / "hosts", layout, *rig, "--"] if isinstance(layout, str) else []
    libraries = ":".join(map(str, [*preload, LIBRARY]))
    launcher = [BENCH / "with-ucc", "stock", "-x", f"LD_PRELOAD={libraries}", "-n", rank_count(layout)]
    env = {"ALLHANDS_SUMMARY": "y", "OMPI_MCA_mpi_yield_when_idle": "1", **env}
    return run(*hosts, *before, *launcher, *command, env=env, limit=limit)


def rank_count(layout):
    return sum(map(int, str(layout).split(",")))


def document(output):
    """The JSON that `perftest --json` printed, among a launcher's own messages."""
    return json.JSONDecoder().raw_decode(output[output.index("{\n") :])[0]
