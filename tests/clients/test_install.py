"""Every way of getting Allhands, used away from the checkout."""

import os
import re
import shutil
from pathlib import Path

import pytest
from harness import ALLHANDS, BENCH, LIBRARY, OMPI, PEERS, ROOT, compile_c, document, run
from needs import require

# The installer finds the build under test up to date.
INSTALL = [ROOT / "tools/install", "--profile", "dev" if LIBRARY.parent.name == "debug" else LIBRARY.parent.name]
SAME_BUILD = {"CARGO_TARGET_DIR": str(LIBRARY.parents[1])}
# The other builds only have to work, so they are unoptimised and share their dependencies.
QUICK_BUILD = {"CARGO_TARGET_DIR": str(LIBRARY.parents[1] / "away"), "CARGO_INCREMENTAL": "0"}
UNOPTIMISED = [f"--config=profile.dev.{key}=0" for key in ("opt-level", "debug", "package.allhands-kernels.opt-level")]
MPIRUN = [OMPI / "bin/mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "--mca", "pml", "ob1"]
YIELDING = {"OMPI_MCA_mpi_yield_when_idle": "1"}

C_PROGRAM = """
#include <stdio.h>
#include <ucc/api/ucc.h>
int main(void) { printf("UCC %s from %s\\n", ucc_get_version_string(), UCC_GIT_REVISION); }
"""
CMAKE_PROJECT = """
cmake_minimum_required(VERSION 3.13)
project(user C)
find_package(ucc 1.6 REQUIRED)
add_executable(user main.c)
target_link_libraries(user ucc::ucc)
"""
RUST_PROGRAM = """
fn main() -> allhands::Result<()> {
    let world = allhands::Context::from_env()?.world();
    println!("sum {}", world.allreduce_one(world.rank() + 1, allhands::Op::Sum)?);
    Ok(())
}
"""


def cargo(*arguments, **env):
    return run("cargo", *arguments, "--quiet", *UNOPTIMISED, env=QUICK_BUILD | env, limit=600).succeeded()


def assert_runs_the_main_job(*perftest):
    """That is the README's first command."""
    flags = re.search(r"```sh\ncargo run --release -- perftest (.*)", (ROOT / "README.md").read_text())[1]
    output = run(*perftest, *flags.split(), "-n", 2, "-w", 0, env={"UCC_COLL_TRACE": "info"}).succeeded().output
    assert re.search(r"CL_HIER.* fragments", output)
    assert re.search(r"^ +1 +4 .* hier ", output, re.MULTILINE)
    assert re.search(r"^ +1048576 +4194304 .* hier \w+, \d+ fragments$", output, re.MULTILINE)


def assert_serves_open_mpi(allhands):
    for route in [], ["--ucc"]:
        outcome = run(allhands, "mpirun", *route, "--launcher", *MPIRUN, "-n", 2, PEERS / "bin/faults.ompi", "sizes", env=YIELDING)
        assert re.search(r"on 2 ranks together, served \d\d+ calls .* declined none", outcome.succeeded().output)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """The tarball, unpacked and then moved."""
    folder = tmp_path_factory.mktemp("tarball")
    run(*INSTALL, "--tarball", folder / "allhands.tar.gz", env=SAME_BUILD, limit=600).succeeded()
    run("tar", "-xf", folder / "allhands.tar.gz", "-C", folder).succeeded()
    [tree] = folder.glob("allhands-*")
    return tree.rename(folder / "elsewhere")


def test_the_tarball_runs_the_main_job_and_serves_open_mpi(prefix):
    assert_runs_the_main_job(prefix / "bin/ucc_perftest")
    assert f"# Library: {prefix}/lib/libucc.so.1\n" in run(prefix / "bin/ucc_info", "-b").succeeded().output
    assert_serves_open_mpi(prefix / "bin/allhands")


def test_a_c_program_builds_with_pkg_config_and_with_cmake(prefix):
    Path("main.c").write_text(C_PROGRAM)
    flags = run("pkg-config", "--cflags", "--libs", "ucc >= 1.10", env={"PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig"}).succeeded()
    compile_c("plain", "main.c", *flags.output.split())
    assert re.fullmatch(r"UCC 1\.10\.0.* from allhands\n", run("./plain", env={"LD_LIBRARY_PATH": f"{prefix}/lib"}).output)

    Path("CMakeLists.txt").write_text(CMAKE_PROJECT)
    run("cmake", "-B", "build", f"-DCMAKE_PREFIX_PATH={prefix}").succeeded()
    run("cmake", "--build", "build").succeeded()
    assert re.fullmatch(r"UCC 1\.10\.0.* from allhands\n", run("build/user").output)


@pytest.mark.needs("mpi")
def test_another_ucc_is_not_overwritten():
    Path("theirs/lib").mkdir(parents=True)
    shutil.copy(OMPI / "lib/libucc.so.1", "theirs/lib")
    assert "holds another UCC" in run(*INSTALL, "--prefix", "theirs").output
    assert [path.name for path in Path("theirs").rglob("*")] == ["lib", "libucc.so.1"]


@pytest.mark.needs("git")
def test_cargo_install_from_git():
    # Cargo would take what it built from an earlier commit to be up to date.
    for fingerprint in Path(QUICK_BUILD["CARGO_TARGET_DIR"]).glob("debug/.fingerprint/allhands*"):
        shutil.rmtree(fingerprint)
    root = Path.cwd() / "root"
    cargo("install", "--git", ROOT.as_uri(), "allhands-cli", "--locked", "--debug", "--root", root)
    assert_runs_the_main_job(root / "bin/allhands", "perftest")

    installer, flag, where = run(root / "bin/allhands", "mpirun", "true").output.splitlines()[-1].split()
    assert os.access(installer, os.X_OK)
    # That installer would build everything again, so the same one in this checkout stands in.
    run(*INSTALL, flag, where, env=SAME_BUILD, limit=600).succeeded()
    assert_serves_open_mpi(root / "bin/allhands")


def test_a_new_crate_builds_against_the_packages(prefix):
    packages = Path(QUICK_BUILD["CARGO_TARGET_DIR"]) / "package"
    shutil.rmtree(packages, ignore_errors=True)
    cargo("package", "--workspace", "--no-verify", "--allow-dirty", "--manifest-path", ROOT / "Cargo.toml")
    for package in packages.glob("*.crate"):
        run("tar", "-xmf", package).succeeded()
    patches = "".join(f'{path.name.rpartition("-")[0]} = {{ path = "../{path.name}" }}\n' for path in Path().glob("allhands-*"))
    Path("user/src").mkdir(parents=True)
    Path("user/src/main.rs").write_text(RUST_PROGRAM)
    dependencies = '[dependencies]\nallhands = "*"\nallhands-cli = "*"\nallhands-capi = "*"\n'
    Path("user/Cargo.toml").write_text(f'[package]\nname = "user"\nedition = "2024"\n{dependencies}[patch.crates-io]\n{patches}')
    shutil.copy(ROOT / "Cargo.lock", "user")
    cargo("build", "--manifest-path", "user/Cargo.toml")
    program = Path(QUICK_BUILD["CARGO_TARGET_DIR"]) / "debug/user"
    assert run(prefix / "bin/allhands", "run", "--ranks", 3, "--", program).succeeded().output == "sum 6\n" * 3


def test_a_crate_without_the_cuda_feature_runs_on_two_nodes():
    Path("src").mkdir()
    Path("src/main.rs").write_text(RUST_PROGRAM)
    dependency = f'allhands = {{ path = "{ROOT}", default-features = false }}'
    Path("Cargo.toml").write_text(f'[package]\nname = "host-only"\nedition = "2024"\n[dependencies]\n{dependency}\n')
    shutil.copy(ROOT / "Cargo.lock", ".")
    cargo("build")
    program = Path(QUICK_BUILD["CARGO_TARGET_DIR"]) / "debug/host-only"
    assert b"libcuda.so" in ALLHANDS.read_bytes()
    assert b"libcuda.so" not in program.read_bytes()
    assert run(ALLHANDS, "run", "--ranks", 3, "--nodes", 2, "--", program).succeeded().output == "sum 6\n" * 3


@pytest.fixture(scope="module")
def mpi_tools():
    require("root", "libclang")
    env = {"MPICC": f"{OMPI}/bin/mpicc", "OMPI_CC": "gcc"}
    cargo("build", "--bins", "--examples", "--manifest-path", ROOT / "tools/mpi/Cargo.toml", **env)
    return Path(QUICK_BUILD["CARGO_TARGET_DIR"]) / "debug"


def under_mpirun(*command):
    return run(BENCH / "hosts", "2,2", "--", *MPIRUN, "--mca", "btl", "self,sm,tcp", "-n", 4, *command, env=YIELDING).succeeded().output


def test_a_team_from_an_rsmpi_communicator(mpi_tools):
    found = re.findall(r"rank (\d) is member (\d) .* add up to (\d)", under_mpirun(mpi_tools / "examples/halves"))
    assert sorted(found) == [("0", "1", "2"), ("1", "1", "4"), ("2", "0", "2"), ("3", "0", "4")]


@pytest.mark.parametrize("flags", [[], ["-i", "-r", 3, "-d", "int32", "-o", "max"]], ids=["separate", "in place"])
def test_the_mpi_is_checked_and_timed_beside_us(mpi_tools, flags):
    output = under_mpirun(mpi_tools / "allhands-mpi-perftest", "-c", "all", "-b", 3000, "-n", 2, "-w", 0, "--json", *flags)
    rows = document(output)["rows"]
    assert [(row["library"], row["nodes"]) for row in rows] == [("allhands", 2), ("MPI", 2)] * 19
