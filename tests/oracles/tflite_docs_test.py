"""docs/tflite.md has the table that the specs give. Run this file to print it."""

from pathlib import Path

from qfuse.dialects.tfl.definitions import DEFINITIONS
from qfuse.dialects.tfl.definitions.table import ANY
from qfuse.frontends.tflite.micro import MATCHED
from qfuse.frontends.tflite.operators import OPS


def table():
    lines = ["| Operator | Types | With `tflm` | Meaning and rounding |", "| --- | --- | --- | --- |"]
    for name, op in sorted(OPS.items()):
        types, micro = DEFINITIONS[op].types, MATCHED.get(name, ())
        listed = ", ".join(["any", *types[len(ANY) :]] if types[: len(ANY)] == ANY else types)
        lines.append(
            f"| {name} | {listed} | {'same' if micro == types else ', '.join(micro) or 'none'} | {op.__doc__} |"
        )
    return "\n".join(lines)


def test_the_table_of_operators_is_current():
    assert table() in (Path(__file__).parents[2] / "docs" / "tflite.md").read_text()


if __name__ == "__main__":
    print(table())
