"""Generates typed modules from op, rule and pass specs.

usage: tblgen --out=ops_gen.py ops_spec.py
       tblgen A_spec.py B_spec.py ...     (writes A_gen.py and B_gen.py beside them)
"""

import sys
from pathlib import Path

from absl import app, flags

from qfuse.tools.tblgen.generate import generate
from qfuse.tools.tblgen.source import SpecError

_OUT = flags.DEFINE_string("out", None, "The module to write, for a single spec.")


def main(argv: list[str]) -> None:
    specs = [Path(argument) for argument in argv[1:]]
    if not specs or (_OUT.value and len(specs) > 1):
        raise app.UsageError("give one spec with --out, or any number without it")
    for spec in specs:
        out = Path(_OUT.value or spec.with_name(spec.stem.removesuffix("_spec") + "_gen.py"))
        try:
            out.write_text(generate(spec), encoding="utf-8")
        except SpecError as error:
            sys.exit(str(error))


if __name__ == "__main__":
    app.run(main)
