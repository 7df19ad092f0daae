from qfuse.tools.tblgen.passes import Pass, Passes
from qfuse.tools.tblgen.source import Module

SPEC = Passes(
    "Passes for every level of the IR.",
    [
        Pass(
            "canonicalize",
            "Fold constants, apply algebraic identities, and erase dead ops.",
            Module("qfuse.transforms.common.canonicalize").canonicalize,
            anchor="any",
        ),
        Pass(
            "cse",
            "Replace each pure op that repeats an earlier one, and erase dead ops.",
            Module("qfuse.transforms.common.cse").eliminate_common_subexpressions,
            anchor="any",
        ),
        Pass(
            "inline",
            "Replace calls by the bodies of their functions, and erase unused private ones. Recursion is an error.",
            Module("qfuse.transforms.common.inline").inline_calls,
            anchor="builtin.module",
        ),
        Pass(
            "loop-invariant-code-motion",
            "Move pure ops that use nothing from their scf loop out of it; those that can fail, only if it must run.",
            Module("qfuse.transforms.common.licm").hoist_loop_invariants,
            anchor="any",
        ),
        Pass(
            "symbol-dce",
            "Erase the private symbols that no public one reaches.",
            Module("qfuse.transforms.common.symbols").erase_dead_symbols,
            anchor="builtin.module",
        ),
    ],
)
