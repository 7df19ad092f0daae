from qfuse.tools.tblgen.ops import (
    AnyType,
    Dialect,
    Isolated,
    NoTerminator,
    Op,
    Optional,
    Pure,
    String,
    SymbolTable,
    Variadic,
)
from qfuse.tools.tblgen.source import Module

checks, syntax = Module("qfuse.dialects.builtin.checks"), Module("qfuse.dialects.builtin.syntax")

SPEC = Dialect(
    "builtin",
    "The top of every program.",
    "qfuse.dialects.builtin.ops_gen",
    [
        Op(
            "module",
            "A list of functions.",
            attrs=dict(sym_name=Optional(String)),
            regions=["body"],
            traits=[Isolated, NoTerminator, SymbolTable],
            syntax=(syntax.parse_module, syntax.print_module),
            verify=checks.verify_module,
        ),
        Op(
            "unrealized_conversion_cast",
            "The same bits under another type, such as a signless integer for an unsigned one.",
            operands=dict(inputs=Variadic(AnyType)),
            results=dict(outputs=Variadic(AnyType)),
            traits=[Pure],
            syntax="($inputs^ `:` type($inputs))? `to` type($outputs) attr-dict",
        ),
    ],
)
