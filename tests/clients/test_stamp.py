"""The version, commit and target that build.rs stamps into the library, wherever the sources came from."""

import json
import shutil
from pathlib import Path

import pytest
from harness import ALLHANDS, ROOT, run

pytestmark = pytest.mark.needs("git")

MANIFEST = '[package]\nname = "stamped"\nversion = "1.2.3"\nedition = "2024"\n[workspace]\n'
PROGRAM = 'fn main() { print!("{} {}", env!("STAMP_VERSION"), env!("STAMP_COMMIT")); }\n'


def git(*arguments):
    return run("git", "-C", "project", "-c", "user.name=test", "-c", "user.email=test@localhost", *arguments).succeeded().output.strip()


def commit():
    git("add", "-A")
    git("commit", "--allow-empty", "-m", "step")
    return git("rev-parse", "HEAD")[:12]


def build(folder):
    """The commit that the program in `folder` shows, and whether Cargo compiled it."""
    env = {"CARGO_TARGET_DIR": str(Path(folder, "target").resolve())}
    output = run("cargo", "run", "--offline", "--manifest-path", f"{folder}/Cargo.toml", env=env).succeeded().output
    version, found = output.splitlines()[-1].split()
    assert version == "1.2.3"
    return found, "Compiling" in output


@pytest.fixture
def first_commit():
    """A repository with our script, and a crate that links to it as components/core does."""
    Path("project/core/src").mkdir(parents=True)
    Path("project/core/src/main.rs").write_text(PROGRAM)
    Path("project/core/Cargo.toml").write_text(MANIFEST)
    Path("project/core/build.rs").symlink_to("../build.rs")
    Path("project/.gitignore").write_text("target\nCargo.lock\n")
    for name in "build.rs", ".gitattributes":
        shutil.copy(ROOT / name, "project")
    git("init")
    return commit()


def test_a_checkout_is_rebuilt_only_for_a_new_commit(first_commit):
    assert build("project/core") == (first_commit, True)
    Path("project/notes").touch()
    git("add", "notes")
    assert build("project/core") == (first_commit, False)
    git("pack-refs", "--all")
    build("project/core")
    assert build("project/core") == (first_commit, False)
    assert (commit(), True) == build("project/core")


def test_an_archive_and_a_package_know_their_commit(first_commit):
    git("archive", "--prefix=archive/", "-o", "../archive.tar", "HEAD")
    run("cargo", "package", "--offline", "--no-verify", "--manifest-path", "project/core/Cargo.toml", "--target-dir", "out").succeeded()
    for file in "archive.tar", "out/package/stamped-1.2.3.crate":
        run("tar", "-xf", file).succeeded()
    assert build("archive/core")[0] == build("stamped-1.2.3")[0] == first_commit


@pytest.mark.usefixtures("first_commit")
def test_a_copy_inside_another_repository_does_not_take_its_commit():
    shutil.copytree("project", "copy", symlinks=True, ignore=shutil.ignore_patterns(".git"))
    Path("copy").rename("project/copy")
    commit()
    assert build("project/copy/core") == ("unknown", True)
    assert build("project/copy/core") == ("unknown", False)


def test_info_and_traces_show_one_stamp():
    stamp = json.loads(run(ALLHANDS, "info", "--json").succeeded().output)["build"]
    run("git", "-C", ROOT, "cat-file", "-e", stamp["commit"] + "^{commit}").succeeded()
    assert f"host: {stamp['target']}\n" in run("rustc", "-vV").output
    assert run(ALLHANDS, "--version").output == f"allhands {stamp['version']}\n"
    assert "# Allhands {version}, commit {commit}, for {target}\n".format_map(stamp) in run(ALLHANDS, "info").output

    run(ALLHANDS, "perftest", "--ranks", 2, "-n", 1, env={"ALLHANDS_TRACE_DIR": "traces"}).succeeded()
    header = next(Path("traces").iterdir()).read_text().splitlines()[0].split("\t")
    assert {f"{key}={stamp[key]}" for key in ("version", "commit", "target")} <= set(header)
