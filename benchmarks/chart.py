"""Draw the README's chart from docs/benchmarks.md: `python -m benchmarks.chart`."""

import re

from matplotlib.figure import Figure

from benchmarks.solvers import HERE

DOCS = HERE.parent / "docs"


def main() -> None:
    table = (DOCS / "benchmarks.md").read_text().split("## Warm calls")[1].split("\n## ")[0]
    rows = re.findall(
        r"^\| (.+?) \| (.+?) \|.*\| (\S+) [\d.]+ m?s \|.*\| ([\d.]+)x \| \d+x \|$", table, re.M
    )
    rows.sort(key=lambda row: float(row[3]))
    figure = Figure((8, 0.27 * len(rows) + 0.8), dpi=110, layout="constrained")
    ax = figure.subplots()
    bars = ax.barh([f"{name}: {size}" for name, size, *_ in rows], [float(row[3]) for row in rows])
    ax.bar_label(
        bars, [f"{ratio}x {peer}" for *_, peer, ratio in rows], padding=3, fontsize="small"
    )
    ax.axvline(1, color="0.3", linewidth=0.8)
    ax.set_xlabel("Speed over the fastest peer, at equal accuracy (warm, 2 CPU cores)")
    ax.spines[["top", "right"]].set_visible(False)
    ax.margins(x=0.18, y=0.01)
    figure.savefig(DOCS / "speed.png")


if __name__ == "__main__":
    main()
