from qfuse.tools.tblgen.ops import AnyAttr, Dialect, Index, Op, Pure, Variadic
from qfuse.tools.tblgen.source import Module

syntax = Module("qfuse.dialects.affine.syntax")


def of_map(mnemonic: str, summary: str) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=dict(arguments=Variadic(Index)),
        results=dict(result=Index),
        attrs=dict(map=AnyAttr._replace(python_type="ir.AffineMap")),
        traits=[Pure],
        syntax=(syntax.parse_application, syntax.print_application),
        verify=Module("qfuse.dialects.affine.checks").verify_application,
    )


SPEC = Dialect(
    "affine",
    "Index arithmetic, as affine maps applied to dimensions and then symbols.",
    "qfuse.dialects.affine.ops_gen",
    [
        of_map("apply", "The only result of a map."),
        of_map("min", "The least result of a map."),
        of_map("max", "The greatest result of a map."),
    ],
)
