"""docs/onnx.md lists the operators that have handlers. Run this file to print the table."""

from pathlib import Path

from qfuse.frontends.onnx.graph import FAMILIES


def table():
    lines = ["| Kind | Operators |", "| --- | --- |"]
    for kind, operators in FAMILIES.items():
        standard = sorted(name for name in operators if "." not in name)
        own = sorted(name.rpartition(".")[2] for name in operators if "." in name)
        parts = [", ".join(standard)] * bool(standard) + [f"`com.microsoft`: {', '.join(own)}"] * bool(own)
        lines.append(f"| {kind} | {'; '.join(parts)} |")
    return "\n".join(lines)


def test_the_table_of_operators_is_current():
    assert table() in (Path(__file__).parents[2] / "docs" / "onnx.md").read_text()


if __name__ == "__main__":
    print(table())
