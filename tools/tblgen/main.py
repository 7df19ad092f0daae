"""Generates typed modules from op, rule and pass specs.

usage: tblgen --out=ops_gen.py ops_spec.py
       tblgen A_spec.py B_spec.py ...     (writes A_gen.py and B_gen.py beside them)
       tblgen --docs=DIR [--check] A_spec.py B_spec.py ...     (writes the reference pages of all these specs)
"""

import sys
from pathlib import Path

from absl import app, flags

from qfuse.tools.tblgen.generate import generate, load, module_path
from qfuse.tools.tblgen.reference import reference_pages
from qfuse.tools.tblgen.source import SpecError

_OUT = flags.DEFINE_string("out", None, "The module to write, for a single spec.")
_DOCS = flags.DEFINE_string("docs", None, "Write reference pages into this folder, instead of modules.")
_CHECK = flags.DEFINE_bool("check", False, "Write nothing, and fail if a file differs from what would be written.")


def _outputs(specs: list[Path]) -> dict[Path, str]:
    if _DOCS.value:
        return {Path(_DOCS.value, page): text for page, text in reference_pages(list(map(load, specs))).items()}
    places = {Path(_OUT.value or module_path(spec)): spec for spec in specs}
    return {out: generate(spec, out) for out, spec in places.items()}


def main(argv: list[str]) -> None:
    specs = [Path(argument) for argument in argv[1:]]
    if not specs or (_OUT.value and len(specs) > 1):
        raise app.UsageError("give one spec with --out, or any number without it")
    try:
        outputs = _outputs(specs)
    except SpecError as error:
        sys.exit(str(error))
    stale = [path for path, text in outputs.items() if not path.exists() or path.read_text(encoding="utf-8") != text]
    if _CHECK.value and stale:
        sys.exit(f"out of date: {', '.join(map(str, stale))}; run this command without --check")
    for path in stale:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(outputs[path], encoding="utf-8")


if __name__ == "__main__":
    app.run(main)
