"""Run a solver on saved data, and find the fastest setting at which it is accurate."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
from bisect import bisect_left
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.solvers import HERE, Solver, clean_environment, command
from benchmarks.workloads import Data, violation

ACCURACY = 1e-5


@dataclass(frozen=True)
class Timing:
    solver: str
    tol: float
    mode: str
    first: float
    warm: float
    megabytes: float
    violation: float


@dataclass(frozen=True)
class Bench:
    data: Data
    folder: Path

    def modes(self, solver: Solver) -> list[str]:
        return [mode for mode in solver.modes if mode != "processes" or len(self.data.y) > 1]

    def run(self, solver: Solver, tol: float, mode: str, calls: int, limit: float) -> Timing | None:
        """Time `calls` calls in a new process. None if they take over `limit` seconds each."""
        env = clean_environment()
        if mode in ("one thread", "processes"):
            env["OMP_NUM_THREADS"] = "1"
        arguments = [self.folder, solver.name, tol, mode, calls]
        line = [*command(solver.environment), *map(str, arguments)]
        with subprocess.Popen(
            line, cwd=HERE.parent, env=env, stdout=subprocess.PIPE, start_new_session=True
        ) as worker:
            try:
                worker.stdout.readline()
                worker.wait(timeout=solver.grace + calls * limit)
                output = worker.stdout.read()
            except subprocess.TimeoutExpired:
                return None
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(worker.pid, signal.SIGKILL)
        if worker.returncode:
            raise subprocess.CalledProcessError(worker.returncode, line)
        report = json.loads(output.splitlines()[-1])
        first, *rest = report["seconds"]
        reached = violation(self.data, np.fromfile(self.folder / "nonzeros").reshape(-1, 4))
        warm = statistics.median(rest or [first])
        return Timing(solver.name, tol, mode, first, warm, report["megabytes"], reached)

    def loosest_tol(self, solver: Solver, limit: float) -> float | None:
        """The loosest setting that reaches ACCURACY within the time limit, if there is one."""
        trials: dict[float, Timing | None] = {}

        def tight_enough(tol: float) -> bool:
            trial = trials[tol] = self.run(solver, tol, self.modes(solver)[-1], 1, limit)
            return trial is None or trial.violation <= ACCURACY

        found = bisect_left(solver.tols, True, key=tight_enough)
        return next((tol for tol in solver.tols[found : found + 1] if trials[tol]), None)

    def time_modes(self, solver: Solver, tol: float, calls: int, limit: float) -> list[Timing]:
        """One timing for each way of running the solver, fastest first."""
        timings = [self.run(solver, tol, mode, calls, limit) for mode in self.modes(solver)]
        return sorted(filter(None, timings), key=lambda timing: timing.warm)
