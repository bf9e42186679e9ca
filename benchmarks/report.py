"""Markdown output."""

from collections.abc import Sequence


def table(title: str, header: Sequence[str], lines: Sequence[Sequence[str]]) -> None:
    print(f"\n## {title}\n")
    for cells in (header, ["---"] * len(header), *lines):
        print("| " + " | ".join(cells) + " |")
