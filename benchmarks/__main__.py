"""Install the peers, time them beside wlasso_jax at equal accuracy, and print Markdown tables."""

import argparse
import json
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.report import table
from benchmarks.solvers import CACHE, LOGISTIC_PEERS, OURS, PEERS, Solver, command
from benchmarks.timing import ACCURACY, Bench, Timing
from benchmarks.workloads import REAL, WORKLOADS, generate, read_real

# A peer is given up once it needs this many times the best peer's time.
PATIENCE = 1.25
LONGEST_CALL_SECONDS = 120.0
KNOWN = WORKLOADS | REAL


@dataclass
class Row:
    """One workload. `peers` holds a timing or the reason that there is none."""

    name: str
    peers: dict[str, Timing | str] = field(default_factory=dict)
    ours: Timing | None = None
    loose: tuple[Timing, Timing] | None = None

    @property
    def best(self) -> Timing | None:
        timed = [peer for peer in self.peers.values() if isinstance(peer, Timing)]
        return min(timed, key=lambda peer: peer.warm, default=None)


def time_peer(bench: Bench, peer: Solver, key: str, calls: int, limit: float) -> Timing | str:
    if command(peer.environment) is None:
        return "missing"
    # The search for a setting takes longer than the timing, so its result is remembered.
    setting = CACHE / f"{key}-{peer.name}.json"
    try:
        if not setting.exists():
            setting.write_text(json.dumps(bench.loosest_tol(peer, limit)))
        tol = json.loads(setting.read_text())
        timings = [] if tol is None else bench.time_modes(peer, tol, calls, limit)
    except subprocess.CalledProcessError:
        return "crashed"
    return next((t for t in timings if t.violation <= ACCURACY), "slower")


def measure(name: str, options: argparse.Namespace) -> Row:
    row = Row(name)
    calls, key = options.repeats + 1, f"{name}-{options.scale}-{options.seed}"
    with tempfile.TemporaryDirectory() as folder:
        if name in REAL:
            bench = Bench(read_real(name, options.data), Path(folder))
        else:
            bench = Bench(generate(KNOWN[name].scaled(options.scale), options.seed), Path(folder))
        bench.data.save(bench.folder)
        defaults = []
        favourite = KNOWN[name].favourite
        for peer in map(PEERS.get, sorted(options.peers, key=lambda peer: peer != favourite)):
            if KNOWN[name].logistic and peer.name not in LOGISTIC_PEERS:
                row.peers[peer.name] = "not offered"
                continue
            limit = PATIENCE * row.best.warm if row.best else LONGEST_CALL_SECONDS
            row.peers[peer.name] = time_peer(bench, peer, key, calls, limit)
            print(name, peer.name, row.peers[peer.name], file=sys.stderr)
            if peer.default and command(peer.environment):
                limit = PATIENCE * min((t.warm for t in defaults), default=LONGEST_CALL_SECONDS)
                defaults += bench.time_modes(peer, peer.default, calls, limit)
        layouts = bench.time_modes(OURS, OURS.tols[0], calls, LONGEST_CALL_SECONDS)
        print(name, *layouts, file=sys.stderr)
        row.ours = layouts[-1]
        if len(layouts) < len(OURS.modes) or any(not t.violation <= t.tol for t in layouts):
            sys.exit(f"wlasso_jax did not certify {name}")
        if defaults:
            peer = min(defaults, key=lambda timing: timing.warm)
            tol = max(peer.violation, OURS.tols[0])
            row.loose = peer, bench.time_modes(OURS, tol, calls, LONGEST_CALL_SECONDS)[-1]
    return row


def report(rows: list[Row]) -> None:
    def seconds(timing: Timing | str) -> str:
        return timing if isinstance(timing, str) else f"{timing.warm:.3g} s"

    def versus(peer: Timing | None, ours: Timing) -> list[str]:
        if peer is None:
            return ["none", seconds(ours), ""]
        return [f"{peer.solver} {seconds(peer)}", seconds(ours), f"{peer.warm / ours.warm:.1f}x"]

    def costs(timing: Timing | None) -> list[str]:
        return [f"{timing.first:.3g} s", f"{timing.megabytes:.0f} MB"] if timing else ["", ""]

    table(
        "Warm calls at equal accuracy",
        ["Workload", "Fastest peer", "wlasso_jax", "Ratio", "Goal"],
        [[r.name, *versus(r.best, r.ours), f"{KNOWN[r.name].goal}x"] for r in rows],
    )
    table(
        "First call, and peak memory above the data",
        ["Workload", "Peer: first", "Peer: memory", "wlasso_jax: first", "wlasso_jax: memory"],
        [[r.name, *costs(r.best), *costs(r.ours)] for r in rows],
    )
    table(
        "At the default accuracy of glmnet and adelie",
        ["Workload", "Violation", "Faster of the two", "wlasso_jax", "Ratio"],
        [[r.name, f"{r.loose[0].violation:.2g}", *versus(*r.loose)] for r in rows if r.loose],
    )
    table(
        f"Every peer ('slower': not accurate within {PATIENCE} times the fastest one's time)",
        ["Workload", *sorted(rows[0].peers)],
        [[r.name, *(seconds(r.peers[name]) for name in sorted(r.peers))] for r in rows],
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=KNOWN, default=list(WORKLOADS))
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--repeats", type=int, default=3, help="warm calls in each median")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies n and M")
    parser.add_argument("--data", type=Path, default="../shared/data", help="has the real sets")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    CACHE.mkdir(exist_ok=True)
    report([measure(name, options) for name in options.workloads])


if __name__ == "__main__":
    main()
