from qfuse.tools.tblgen.ops import AnyType, Dialect, Isolated, Op, Optional, String, Symbol, Terminator, Variadic
from qfuse.tools.tblgen.records import AttrKind
from qfuse.tools.tblgen.source import Module

checks, syntax = Module("qfuse.dialects.func.checks"), Module("qfuse.dialects.func.syntax")
Dictionaries = Optional(AttrKind("dictionaries", "tuple[ir.Dictionary, ...]"))

SPEC = Dialect(
    "func",
    "Functions and calls.",
    "qfuse.dialects.func.ops_gen",
    [
        Op(
            "func",
            "A named function. One without a body is a declaration.",
            attrs=dict(
                sym_name=String,
                function_type=AttrKind("function_type", "ir.FunctionType"),
                sym_visibility=Optional(String),
                arg_attrs=Dictionaries,
                res_attrs=Dictionaries,
            ),
            regions=["body"],
            traits=[Isolated],
            syntax=(syntax.parse_func, syntax.print_func),
            verify=checks.verify_func,
        ),
        Op(
            "return",
            "Leave the function with these results.",
            operands=dict(values=Variadic(AnyType)),
            traits=[Terminator],
            syntax="attr-dict ($values^ `:` type($values))?",
            verify=checks.verify_return,
        ),
        Op(
            "call",
            "Call a function of the same module.",
            operands=dict(arguments=Variadic(AnyType)),
            results=dict(values=Variadic(AnyType)),
            attrs=dict(callee=Symbol),
            syntax="$callee `(` $arguments `)` attr-dict `:` functional-type($arguments, $values)",
            verify=checks.verify_call,
        ),
    ],
)
