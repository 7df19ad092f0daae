"""Small programs that between them use every op of the core dialects."""

import re
from pathlib import Path

from qfuse import ir
from qfuse.dialects.linalg import named
from qfuse.dialects.registry import DIALECTS
from qfuse.ir.verifier import admits

CORE = ("builtin", "func", "arith", "math", "affine", "tensor", "memref", "scf", "linalg")
CORE_OPS = {name: op for dialect in DIALECTS if dialect.name in CORE for name, op in dialect.ops.items()}


def read(text, **options):
    module = ir.parse(text, DIALECTS, **options)
    ir.verify(module)
    return module


def _elementwise():
    """The ops whose operands and results all have one type."""
    lines = []
    for name, op in CORE_OPS.items():
        slots = [*op.DEFINITION.operands.values(), *op.DEFINITION.results.values()]
        plain = all(kind.optional for kind in op.DEFINITION.attrs.values())
        if ir.Trait.ELEMENTWISE in op.DEFINITION.traits and plain and all(slot.inferred for slot in slots[1:]):
            type = ir.I32 if admits(slots[0].types, ir.I32) else ir.F32
            lines.append(f"{name} {', '.join([f'%{type}'] * len(op.DEFINITION.operands))} : {type}")
    body = "".join(f"  {line}\n" for line in lines)
    return f"func.func @elementwise(%i32: i32, %f32: f32) {{\n{body}  return\n}}\n"


def _named(mnemonic, formula):
    """With every size 1, any formula's shapes agree."""
    element = "f32" if formula == "i -> i" or mnemonic == "powf" else "i32"
    *inputs, output = (f"tensor<{'1x' * len(part.split())}{element}>" for part in re.split(",|->", formula))
    inputs = ["tensor<1xi1>", *inputs[1:]] if mnemonic == "select" else [*inputs[:2], *["i32"] * len(inputs[2:])]
    names = [f"%in{index}" for index in range(len(inputs))]
    arguments = "".join(f"{name}: {type}, " for name, type in zip(names, inputs, strict=True))
    op = f"linalg.{mnemonic} ins({', '.join(names)} : {', '.join(inputs)}) outs(%out : {output}) -> {output}"
    return f"func.func @{mnemonic}({arguments}%out: {output}) {{\n  %0 = {op}\n  return\n}}\n"


_FORMULAS = {name: op.formula for name, op in named.NAMED.items()}
_FORMULAS |= {name: ", ".join("i" * count) + " -> i" for name, count in named.ELEMENTWISE.items() if name != "fill"}
_WRITTEN = Path(__file__).with_name("core_ops.mlir").read_text().split("// -----")

SAMPLES = {re.search(r"@(\w+)", text)[1]: text for text in (*_WRITTEN, _elementwise())}
SAMPLES["named_linalg"] = "".join(_named(*item) for item in _FORMULAS.items())
