"""Builds the wheel with maturin, after adding the `allhands` command and the two MPI libraries.

maturin builds one crate. The rest goes into its data folder, which pip unpacks into the environment's prefix.
"""

import json
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from typing import Any

import maturin  # type: ignore[import-untyped]

Settings = Mapping[str, Any] | None

DATA = Path(__file__).with_name("wheel-data")
PLACES = {
    "allhands": "scripts/allhands",
    "libucc.so": "data/lib/allhands/libucc.so.1",
    "liballhands_mpi.so": "data/lib/allhands/liballhands_mpi.so",
}


def _build_tools(settings: Settings) -> dict[str, Path]:
    """Cargo's files by their names. It takes the profile and the target that maturin is given."""
    words = maturin.get_maturin_pep517_args(settings)
    options = {"--profile": "release"} | {flag: value for flag, value in pairwise(words) if flag in ("--profile", "--target")}
    command = ["cargo", "build", "--locked", "--message-format=json-render-diagnostics", *map("=".join, options.items())]
    messages = map(json.loads, subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines())
    return {Path(file).name: Path(file) for message in messages for file in message.get("filenames", [])}


@contextmanager
def _data_folder(files: Mapping[str, Path]) -> Iterator[None]:
    DATA.mkdir(exist_ok=True)
    try:
        for place, file in files.items():
            (DATA / place).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(file, DATA / place)
        yield
    finally:
        shutil.rmtree(DATA)


def build_wheel(wheel_directory: str, config_settings: Settings = None, metadata_directory: str | None = None) -> str:
    built = _build_tools(config_settings)
    with _data_folder({place: built[name] for name, place in PLACES.items()}):
        return str(maturin.build_wheel(wheel_directory, config_settings, metadata_directory))


def build_sdist(sdist_directory: str, config_settings: Settings = None) -> str:
    with _data_folder({}):
        return str(maturin.build_sdist(sdist_directory, config_settings))
