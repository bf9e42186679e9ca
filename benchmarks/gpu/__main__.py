"""The H100 goals, measured on JAX's default device. It needs no network, and ends in 8 minutes."""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.report import table
from benchmarks.solvers import HERE, PEERS, as_installed
from benchmarks.timing import ACCURACY, Bench, Timing
from benchmarks.workloads import WORKLOADS, generate

# Each row's title and goal, and the workload that CPU peers are timed on.
ROWS = {
    "scan": ("A float32 scan against 8 residuals", "70% of bandwidth", None),
    "dense": ("10,000 x 1,000,000 float32", "1 s", None),
    "genotypes": ("100,000 x 1,000,000 genotypes", "10 s", None),
    "replicates": ("10,000 replicates, float32", "0.5 s", None),
    "wide": ("wide", "20x", "wide"),
    "responses": ("responses", "20x", "responses"),
    "transfer": ("responses, from NumPy", "10x", "responses"),
    "cv": ("cv", "20x", "cv"),
}
_PEERS_SHARE = 0.08  # Of the time, for each workload.


def fastest_peer(bench: Bench, deadline: float) -> Timing | None:
    """The best of the installed peers that there is time for, each tightened until accurate."""
    best = None
    for peer in filter(None, map(as_installed, PEERS.values())):
        mode = "processes" if "processes" in bench.modes(peer) else peer.modes[0]
        for tol in peer.tols[len(peer.tols) // 3 :: 2]:
            limit = min((deadline - time.monotonic()) / 2 - peer.grace, best.warm if best else 60)
            timing = None
            with contextlib.suppress(subprocess.CalledProcessError):
                timing = bench.run(peer, tol, mode, 2, limit) if limit > 0 else None
            if timing and timing.violation <= ACCURACY and (not best or timing.warm < best.warm):
                best = timing
            if timing is None or timing.violation <= ACCURACY:
                break
    return best


def measure(name: str, scale: float, folder: Path, seconds: float) -> dict[str, Any]:
    line = [sys.executable, "-m", "benchmarks.gpu.rows", name, str(scale), str(folder)]
    env = {"XLA_PYTHON_CLIENT_MEM_FRACTION": "0.92"} | dict(os.environ)
    try:
        run = subprocess.run(
            line, cwd=HERE.parent, env=env, stdout=subprocess.PIPE, timeout=seconds
        )
        output, figures = run.stdout, {"failure": "crashed"} if run.returncode else {}
    except subprocess.TimeoutExpired as error:
        output, figures = error.stdout or b"", {"failure": "out of time"}
    for told in output.splitlines():
        figures |= json.loads(told)
    print(name, figures, file=sys.stderr)
    return figures


def is_right(figures: dict[str, Any]) -> bool:
    return "tol" in figures and figures["violation"] <= figures["tol"]


def cells(name: str, figures: dict[str, Any], peer: Timing | None) -> list[str]:
    title, goal, workload = ROWS[name]
    if "warm" not in figures:
        return [title, figures["failure"], goal, "", "", "", ""]
    ours, versus, fista = f"{figures['warm']:.3g} s", "none" if workload else "", ""
    if "share" in figures:
        ours += f" ({figures['share']:.0%})"
    if peer:
        ours += f" ({peer.warm / figures['warm']:.1f}x)"
        versus = f"{peer.solver} {peer.warm:.3g} s"
    if "fista" in figures:
        fista = f"{figures['solved']} of {figures['length']} values in {figures['fista']:.3g} s"
    check = figures.get("failure", "")
    if "tol" in figures:
        check = f"{figures['violation']:.1e}" + " WRONG" * (not is_right(figures))
    first = f"{figures['first']:.3g} s" if "first" in figures else ""
    return [title, ours, goal, first, versus, fista, check]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS))
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies every size")
    parser.add_argument("--minutes", type=float, default=7.7, help="the time for all rows")
    options = parser.parse_args()
    end, found, peers = time.monotonic() + 60 * options.minutes, {}, {}
    with tempfile.TemporaryDirectory() as scratch:
        for done, name in enumerate(options.rows):
            workload = ROWS[name][2]
            folder = Path(scratch, workload or "")
            if workload and workload not in peers:
                bench = Bench(generate(WORKLOADS[workload].scaled(options.scale), 0), folder)
                folder.mkdir()
                bench.data.save(folder)
                allowed = min(60 * options.minutes * _PEERS_SHARE, (end - time.monotonic()) / 3)
                peers[workload] = fastest_peer(bench, time.monotonic() + allowed)
            # A row may take twice its share of what is left, since most need less.
            share = min(1, 2 / (len(options.rows) - done))
            found[name] = measure(name, options.scale, folder, share * (end - time.monotonic()))
    scan = found.get("scan", {})
    card = "{device}, at {bandwidth:,.0f} GB/s".format(**scan) if "device" in scan else "Device"
    table(
        f"{card}, with sizes times {options.scale:g}",
        ["Work", "Warm", "Goal", "First call", "CPU peer", "Plain FISTA", "Violation in float64"],
        [cells(name, figures, peers.get(ROWS[name][2])) for name, figures in found.items()],
    )
    sound = all(is_right(f) and f.get("failure") != "crashed" for f in found.values())
    sys.exit(0 if sound else "Some result is wrong or missing.")


if __name__ == "__main__":
    main()
