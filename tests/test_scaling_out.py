"""Virtual devices and real processes. Their number is fixed when JAX starts, hence subprocesses."""

import signal
import socket
import subprocess
import sys
from pathlib import Path

import filesets
import numpy as np
import pandas as pd
import pytest
from oracle import assert_certified

import wlasso_jax as wl

SCRIPT = str(Path(__file__).with_name("on_devices.py"))
CALLS = filesets.random_calls(0)
Y = filesets.trait(CALLS, 1)


@pytest.fixture
def together(tmp_path, monkeypatch):
    """Run Python with each list of arguments at once. Returns exit statuses and outputs."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    filesets.write("g", CALLS)

    def run(*lines):
        logs = [Path(f"log{number}") for number in range(len(lines))]
        processes = []
        for line, log in zip(lines, logs, strict=True):
            with log.open("w") as file:
                command = [sys.executable, *line]
                processes.append(subprocess.Popen(command, stdout=file, stderr=file))
        try:
            return [process.wait(600) for process in processes], [log.read_text() for log in logs]
        finally:
            for process in processes:
                process.kill()
                process.wait()

    return run


def free_address():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return f"127.0.0.1:{probe.getsockname()[1]}"


@pytest.mark.parametrize(
    "checks",
    [
        "dense,witness_and_select,already_sharded",
        "uneven_columns,genotypes",
        "traced_columns,traced_replicates,explicit_replicates,gradients",
    ],
)
def test_four_devices(together, checks):
    statuses, (output,) = together([SCRIPT, "g", checks])
    assert statuses == [0], output


def test_two_processes(together):
    line = [SCRIPT, "g", "disagreement,dense,genotypes,replicates", free_address()]
    statuses, outputs = together([*line, "0"], [*line, "1"])
    assert statuses == [0, 0], outputs


DIES = """
import os, signal, sys
from wlasso_jax._cli import checkpoint, main
add = checkpoint.Checkpoint.add
def add_then_die(self, trait, values):
    if self.length(trait) > 5:
        os.kill(os.getpid(), signal.SIGKILL)
    add(self, trait, values)
checkpoint.Checkpoint.add = add_then_die
main(sys.argv[1:])
"""


def test_a_job_ends_when_a_process_dies_and_then_resumes(together):
    people = [f"p{i}" for i in range(filesets.N)]
    pd.DataFrame({"IID": people, "y": Y}).to_csv("s.csv", index=False)
    filesets.write_pgen("g", CALLS)

    def job(second):
        line = f"path --pfile g --pheno s.csv --n-r 90 --out o --coordinator {free_address()}"
        line = f"{line} --processes 2 --process-id".split()
        return together(["-m", "wlasso_jax", *line, "0"], [*second, *line, "1"])

    statuses, outputs = job(["-c", DIES])
    assert statuses == [1, -signal.SIGKILL], outputs
    assert "another process may have ended" in outputs[0]
    assert not Path("o.json").exists()

    statuses, outputs = job(["-m", "wlasso_jax"])
    assert statuses == [0, 0], outputs
    assert "Running on 2 CPU devices in 2 processes" in outputs[0]
    assert "Resuming after" in outputs[0]
    assert "Wrote" not in outputs[1]
    assert_certified(wl.load("o.model.npz"), filesets.imputed(CALLS), Y)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"device": []}, "a list must hold JAX devices"),
        ({"shard": "rows"}, "'columns' or 'replicates'"),
    ],
)
def test_bad_placement(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        wl.fit(np.eye(3), np.ones(3), 0.1, **options)


def test_a_job_needs_all_its_options(run):
    line = "fit --bfile g --pheno s.csv --r 1 --out o --processes 2"
    assert "together" in run(line, status=2)
