"""The attributes through which an entry function describes itself to callers."""

from collections.abc import Sequence

from qfuse import ir
from qfuse.dialects.func.ops_gen import FuncOp

# On an argument or a result: its name.
NAME = "qfuse.name"
# On an argument or a result: its sizes as `array<i64: ...>`, with -1 for each that the caller may vary.
FREE_SHAPE = "qfuse.free_shape"
# On an argument or a result: the name of each size that is free, and "" for the others.
SIZE_NAMES = "qfuse.size_names"
# On each of the last arguments: its value after a reset. As many last results are their values for the next call.
STATE = "qfuse.state"
# On a function of one sample that runs once for each sample of a batch: the free size that counts them.
SAMPLES = "qfuse.samples"
# Marks such a function if it takes only a few samples: each reads many weights, so more are faster all at once.
BETTER_TOGETHER = "qfuse.better_together"
# On a function: why some of the model's free sizes are numbers in it.
FIXED_BECAUSE = "qfuse.fixed_because"
# Marks a function whose inputs have no meaningful order, so that look-alike ones must be passed by name.
UNORDERED = "qfuse.unordered"
# On a stage, whose first result is needed to compile the rest of its model: the name and type of the model's outputs.
FINAL_RESULTS = "qfuse.final_results"
# In those, and on an argument or a result that holds the bits of another type: that type.
TYPE = "qfuse.type"
# Marks a stage whose first result holds sizes, which the next stage can leave free.
GIVES_SIZES = "qfuse.gives_sizes"


def entry_function(module: ir.Operation) -> FuncOp:
    """Frontends put the function to run first."""
    function = module.regions[0].block.first
    assert isinstance(function, FuncOp)
    return function


def admits(declared: Sequence[int], shape: Sequence[int]) -> bool:
    """Whether a port, whose shape has -1 for each free size, can have this shape."""
    return len(declared) == len(shape) and all(size in (-1, own) for size, own in zip(declared, shape, strict=True))


def size_input(name: str, position: int) -> str:
    """The name of the empty input, of shape [size, 0], that tells a stage a size which an earlier one found."""
    return f"{name}[{position}]"


def room_for(size: str) -> str:
    """The name of the size of a buffer that a growing state lies in, and of the ports that say how much is filled."""
    return f"room for {size}"


def typed_port(name: str, type: ir.Type) -> ir.Dictionary:
    return ir.Dictionary.of({NAME: ir.StringAttr(name), TYPE: type})


def samples_of(function: ir.Operation) -> int:
    count = function.attributes.get(SAMPLES)
    return count.value if isinstance(count, ir.IntegerAttr) else 1


def strings(texts: Sequence[str]) -> ir.ArrayAttr:
    return ir.ArrayAttr(tuple(map(ir.StringAttr, texts)))


def free_shape(shape: Sequence[int], declared: Sequence[int]) -> tuple[int, ...]:
    """The shape, with -1 for each size that is free, or that the model declares to be."""
    stated = declared if len(declared) == len(shape) else shape
    return tuple(size if said != -1 and ir.is_fixed(size) else -1 for size, said in zip(shape, stated, strict=True))


def port(name: str, shape: Sequence[int]) -> ir.Dictionary:
    """The attributes of an argument or a result, whose shape has -1 for each free size."""
    free = {FREE_SHAPE: ir.DenseArray(ir.I64, tuple(shape))} if -1 in shape else {}
    return ir.Dictionary.of({NAME: ir.StringAttr(name), **free})


def named(names: Sequence[str]) -> tuple[ir.Dictionary, ...]:
    return tuple(ir.Dictionary.of({NAME: ir.StringAttr(name)}) for name in names)


def names_of(attrs: Sequence[ir.Dictionary] | None, count: int, prefix: str) -> list[str]:
    """The names in a function's `arg_attrs` or `res_attrs`. Missing ones are numbered."""
    found = (each.get(NAME) for each in attrs or [ir.Dictionary()] * count)
    return [name.value if isinstance(name, ir.StringAttr) else f"{prefix}{index}" for index, name in enumerate(found)]
