"""The pages on ONNX and GraphDefs list the operators that have handlers. Run this file to print the tables."""

from pathlib import Path

import pytest

from qfuse.frontends.graphdef import graph as graphdef
from qfuse.frontends.onnx import graph as onnx

PAGES = {"onnx.md": onnx.FAMILIES, "tensorflow.md": graphdef.FAMILIES}


def table(page):
    lines = ["| Kind | Operators |", "| --- | --- |"]
    for kind, operators in PAGES[page].items():
        standard = sorted(name for name in operators if "." not in name)
        own = sorted(name.rpartition(".")[2] for name in operators if "." in name)
        parts = [", ".join(standard)] * bool(standard) + [f"`com.microsoft`: {', '.join(own)}"] * bool(own)
        lines.append(f"| {kind} | {'; '.join(parts)} |")
    return "\n".join(lines)


@pytest.mark.parametrize("page", PAGES)
def test_the_table_of_operators_is_current(page):
    assert table(page) in (Path(__file__).parents[2] / "docs" / page).read_text()


if __name__ == "__main__":
    print(*map(table, PAGES), sep="\n\n")
