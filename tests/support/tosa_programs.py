"""Writes small MLIR programs around one op, and runs them after passes."""

from qfuse import ir
from qfuse.backends.interpreter.evaluator import run_function
from qfuse.dialects.registry import DIALECTS


def parse(text):
    module = ir.parse(text, DIALECTS, "test.mlir")
    ir.verify(module)
    return module


def evaluate(text, inputs, passes=()):
    module = parse(text)
    ir.PassManager(passes).run(module)
    return run_function(module.regions[0].block.first, inputs)


def scalar_loop(body, operands, results, size):
    """A function that applies a scalar op, written on %a, %b and %c, to vectors of `size` elements."""
    names = "abc"[: len(operands)]
    inputs, outputs = ([f"tensor<{size}x{type}>" for type in types] for types in (operands, results))
    parts = ", ".join(f"%r#{index}" for index in range(len(results)))
    maps = ", ".join(["affine_map<(i) -> (i)>"] * (len(inputs) + len(outputs)))
    arguments = [f"%{name}: {type}" for name, type in zip(names + "yz", [*operands, *results], strict=False)]
    return f"""
    func.func @main({", ".join(f"%{name}s: {type}" for name, type in zip(names, inputs, strict=True))})
        -> ({", ".join(outputs)}) {{
      %empty = tensor.empty() : {outputs[0]}
      %out:{len(results)} = linalg.generic {{indexing_maps = [{maps}], iterator_types = ["parallel"]}}
          ins({", ".join(f"%{name}s" for name in names)} : {", ".join(inputs)})
          outs({", ".join(["%empty"] * len(outputs))} : {", ".join(outputs)}) {{
      ^bb0({", ".join(arguments)}):
        %r:{len(results)} = {body}
        linalg.yield {parts} : {", ".join(results)}
      }} -> ({", ".join(outputs)})
      return {parts.replace("%r", "%out")} : {", ".join(outputs)}
    }}"""
