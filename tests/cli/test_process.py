"""The command line as a process of its own."""

import os
import pathlib
import signal
import subprocess
import sys

import pytest

from graphssl_jax._src.auto import methods, names

ROOT = pathlib.Path(__file__).parent.parent.parent
CLASSIFY = "classify --edges edges.csv --labels labels.csv --out out.csv --method label_spreading"


def start(command, *flags):
    environment = {**os.environ, "PYTHONPATH": str(ROOT), "GRAPHSSL_CACHE": "kept"}
    program = [sys.executable, *flags, "-m", "graphssl_jax", *command.split()]
    return subprocess.Popen(program, env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True)


def write_path(size):
    pathlib.Path("edges.csv").write_text("".join(f"{i},{i + 1}\n" for i in range(size - 1)))
    pathlib.Path("labels.csv").write_text(f"node,label\n0,a\n{size - 1},b\n")
    pathlib.Path("out.csv").write_text("earlier")


@pytest.mark.parametrize(
    "command", ["--help", "classify --help", "classify --method none", "classify --labels a --out b"]
)
def test_help_and_mistakes_load_no_jax(command):
    imported = {
        line.split("|")[-1].strip() for line in start(command, "-X", "importtime").communicate()[1].splitlines()
    }
    assert "argparse" in imported and not {"jax", "numpy"} & imported


def test_the_names_on_offer_are_those_of_classify():
    assert tuple(methods.METHODS) == names.ALL


@pytest.mark.slow
def test_programs_are_kept_between_runs_unless_that_is_turned_off():
    def run(command):
        process = start(command)
        assert len(process.communicate()[1].splitlines()) < 8 and process.returncode == 0
        return {path: path.stat().st_mtime_ns for path in pathlib.Path("kept").rglob("*-cache")}

    write_path(9)
    assert not run(f"{CLASSIFY} --no-cache")
    kept, answer = run(CLASSIFY), pathlib.Path("out.csv").read_text()
    assert kept and run(CLASSIFY) == kept and pathlib.Path("out.csv").read_text() == answer


@pytest.mark.slow
@pytest.mark.parametrize("command", [CLASSIFY, "embed --edges edges.csv --out out.csv --method deepwalk"])
def test_ctrl_c_ends_long_work_and_leaves_an_earlier_output(command):
    write_path(300_000)
    with start(command) as process:
        next(line for line in process.stderr if line.startswith(("Classifying", "Embedding")))
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(8)
        process.send_signal(signal.SIGINT)
        assert process.stderr.read() == "Interrupted.\n" and process.wait() == 130
    assert pathlib.Path("out.csv").read_text() == "earlier" and not list(pathlib.Path().glob(".*.part"))
