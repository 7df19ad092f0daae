"""The HLO ops, declared once. `tensor_ops` spells them as `mhlo` or `stablehlo`; `lmhlo` is derived from that."""

from collections.abc import Iterator, Mapping, Sequence

from qfuse.tools.tblgen.ops import (
    F32,
    I32,
    I64,
    AnyAttr,
    AnyTensor,
    AnyType,
    Bool,
    Commutative,
    Constant,
    Elements,
    Enum,
    EnumArray,
    I64Array,
    Op,
    Optional,
    Pure,
    String,
    Symbol,
    Tensor,
    Terminator,
    Variadic,
)
from qfuse.tools.tblgen.records import AttrKind, Slot, Trait, TypeSet
from qfuse.tools.tblgen.source import Function, Module

checks, syntax = Module("qfuse.dialects.hlo.checks"), Module("qfuse.dialects.hlo.syntax")
Syntax = str | tuple[Function, Function] | None
Integers, Booleans, Tensors = Tensor("integer", "index"), Tensor("i1"), Variadic(AnyTensor)
Reals = Tensor("float", "quantized", "complex")
FUNCTIONAL = "attr-dict `:` functional-type(operands, results)"
COMPACT = (syntax.parse_compact, syntax.print_compact)

UNARY = {
    "abs": ("The magnitude.", AnyTensor),
    "cbrt": ("The cube root.", Reals),
    "ceil": ("Round up.", Reals),
    "convert": ("The same number in another element type.", AnyTensor),
    "cosine": ("The cosine.", Reals),
    "count_leading_zeros": ("How many of the high bits are zero.", Integers),
    "exponential": ("e to this power.", Reals),
    "exponential_minus_one": ("e to this power, less one.", Reals),
    "floor": ("Round down.", Reals),
    "is_finite": ("Whether a number is neither infinite nor NaN.", Reals),
    "log": ("The natural logarithm.", Reals),
    "log_plus_one": ("The natural logarithm of one more than this.", Reals),
    "logistic": ("1 / (1 + e^-x).", Reals),
    "negate": ("Flip the sign.", AnyTensor),
    "not": ("Flip every bit.", Integers),
    "popcnt": ("How many bits are set.", Integers),
    "round_nearest_afz": ("Round to an integer, ties away from zero.", Reals),
    "round_nearest_even": ("Round to an integer, ties to even.", Reals),
    "rsqrt": ("The reciprocal of the square root.", Reals),
    "sign": ("-1, 0 or 1. Signed zeros and NaN stay as they are.", AnyTensor),
    "sine": ("The sine.", Reals),
    "sqrt": ("The square root.", Reals),
    "tan": ("The tangent.", Reals),
    "tanh": ("The hyperbolic tangent.", Reals),
    "uniform_dequantize": ("The real numbers that a quantized tensor stands for.", Tensor("quantized")),
    "uniform_quantize": ("Quantize floats, or requantize.", Tensor("float", "quantized")),
}
MHLO_UNARY = {"copy": ("The operand.", AnyTensor), "erf": ("The error function.", Reals)}
BINARY = {
    "add": ("Add. On booleans, or.", AnyTensor),
    "and": ("Bitwise and.", Integers),
    "atan2": ("The angle of the point (rhs, lhs).", Reals),
    "divide": ("Divide. Integers round toward zero.", AnyTensor),
    "maximum": ("The maximum, or NaN if either operand is.", AnyTensor),
    "minimum": ("The minimum, or NaN if either operand is.", AnyTensor),
    "multiply": ("Multiply. On booleans, and.", AnyTensor),
    "or": ("Bitwise or.", Integers),
    "power": ("Raise to a power.", AnyTensor),
    "remainder": ("The remainder, with the sign of the dividend.", AnyTensor),
    "shift_left": ("Shift left.", Integers),
    "shift_right_arithmetic": ("Shift right, repeating the top bit.", Integers),
    "shift_right_logical": ("Shift right, filling with zeros.", Integers),
    "subtract": ("Subtract.", AnyTensor),
    "xor": ("Bitwise exclusive or.", Integers),
}
ELEMENTWISE = (*UNARY, *MHLO_UNARY, *BINARY, "compare", "select", "clamp", "bitcast_convert")
_COMMUTATIVE = ("add", "and", "maximum", "minimum", "multiply", "or", "xor")


def comparison(dialect: str) -> dict[str, AttrKind]:
    direction = Enum("EQ", "NE", "GE", "GT", "LE", "LT", spelling=f"#{dialect}<comparison_direction {{}}>")
    kind = Enum("NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED", spelling=f"#{dialect}<comparison_type {{}}>")
    return dict(comparison_direction=direction, compare_type=Optional(kind))


def operator(
    mnemonic: str,
    summary: str,
    operands: Mapping[str, TypeSet | Slot],
    attrs: Mapping[str, AttrKind] = {},
    syntax: Syntax = None,
    *traits: Trait,
    regions: Sequence[str] = (),
    results: Mapping[str, TypeSet | Slot] = {"result": AnyTensor},
    verify: Function | None = checks.verify,
) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=operands,
        results=results,
        attrs=attrs,
        regions=regions,
        traits=[Pure, *traits],
        syntax=syntax,
        verify=verify,
    )


def tensor_ops(dialect: str) -> list[Op]:
    """`stablehlo` holds lists of integers as arrays, and has custom syntax for more ops. `mhlo` holds tensors."""
    stable = dialect == "stablehlo"
    groups = (_elementwise, _movement, _sums, _control)
    return [op for group in groups for op in group(dialect, stable, I64Array if stable else Elements)]


def _keywords(stable: bool, **attrs: str) -> Syntax:
    """`%a, %b, keyword = value, ...`"""
    values = " ".join(f"`,` `{keyword}` `=` ${name}" for keyword, name in attrs.items())
    return f"operands {values} {FUNCTIONAL}" if stable else None


def _elementwise(dialect: str, stable: bool, _: AttrKind) -> Iterator[Op]:
    for name, (summary, types) in (UNARY if stable else UNARY | MHLO_UNARY).items():
        yield operator(name, summary, dict(operand=types), {}, COMPACT)
    for name, (summary, types) in BINARY.items():
        traits = [Commutative] if name in _COMMUTATIVE else []
        yield operator(name, summary, dict(lhs=types, rhs=types), {}, COMPACT, *traits)
    yield operator(
        "constant",
        "A constant tensor. A quantized one holds its stored integers.",
        {},
        dict(value=Elements),
        (syntax.parse_constant, syntax.print_constant),
        Constant,
    )
    yield operator(
        "compare",
        "Compare.",
        dict(lhs=AnyTensor, rhs=AnyTensor),
        comparison(dialect),
        f"$comparison_direction `,` $lhs `,` $rhs (`,` $compare_type^)? {FUNCTIONAL}",
    )
    yield operator(
        "select",
        "One of two values. The predicate may have rank 0.",
        dict(pred=Booleans, on_true=AnyTensor, on_false=AnyTensor),
        {},
        (syntax.parse_compact, syntax.print_select),
    )
    yield operator(
        "clamp",
        "Limit to a range. The bounds may have rank 0.",
        dict(min=AnyTensor, operand=AnyTensor, max=AnyTensor),
        {},
        COMPACT,
    )
    yield operator(
        "bitcast_convert", "The same bits as another type.", dict(operand=AnyTensor), {}, f"operands {FUNCTIONAL}"
    )


def _movement(dialect: str, stable: bool, integers: AttrKind) -> Iterator[Op]:
    one, plain = dict(operand=AnyTensor), f"operands {FUNCTIONAL}"
    yield operator(
        "iota",
        "Each element's index along one dimension.",
        {},
        dict(iota_dimension=I64),
        "`dim` `=` $iota_dimension attr-dict `:` type($result)" if stable else None,
    )
    yield operator(
        "dynamic_iota",
        "`iota` in a shape that is an operand.",
        dict(output_shape=Integers),
        dict(iota_dimension=I64),
        _keywords(stable, dim="iota_dimension"),
    )
    yield operator("reshape", "The same elements in another shape.", one, {}, plain)
    yield operator(
        "dynamic_reshape", "`reshape` to a shape that is an operand.", one | dict(output_shape=Integers), {}, plain
    )
    yield operator(
        "transpose",
        "Dimension i of the result is dimension permutation[i] of the operand.",
        one,
        dict(permutation=integers),
        _keywords(stable, dims="permutation"),
    )
    yield operator(
        "broadcast_in_dim",
        "Dimension i of the operand becomes dimension broadcast_dimensions[i]. Elements repeat along the others.",
        one,
        dict(broadcast_dimensions=integers),
        _keywords(stable, dims="broadcast_dimensions"),
    )
    yield operator(
        "dynamic_broadcast_in_dim",
        "`broadcast_in_dim` to a shape that is an operand.",
        one | dict(output_dimensions=Integers),
        dict(broadcast_dimensions=integers),
        _keywords(stable, dims="broadcast_dimensions"),
    )
    yield operator(
        "reverse",
        "Flip dimensions.",
        one,
        dict(dimensions=integers),
        (syntax.parse_reverse, syntax.print_reverse) if stable else None,
    )
    yield operator(
        "concatenate",
        "Join along one dimension.",
        dict(inputs=Tensors),
        dict(dimension=I64),
        _keywords(stable, dim="dimension"),
    )
    yield operator(
        "slice",
        "A strided box of elements.",
        one,
        dict(start_indices=integers, limit_indices=integers, strides=integers),
        (syntax.parse_slice, syntax.print_slice) if stable else None,
    )
    yield operator(
        "pad",
        "Put a value around and between the elements. Negative edges cut elements off.",
        one | dict(padding_value=AnyTensor),
        dict(edge_padding_low=integers, edge_padding_high=integers, interior_padding=integers),
        _keywords(stable, low="edge_padding_low", high="edge_padding_high", interior="interior_padding"),
    )
    yield operator(
        "real_dynamic_slice",
        "`slice` with bounds that are operands.",
        one | dict.fromkeys(("start_indices", "limit_indices", "strides"), Integers),
        {},
        plain,
    )
    yield operator(
        "dynamic_pad",
        "`pad` by amounts that are operands.",
        one
        | dict(padding_value=AnyTensor)
        | dict.fromkeys(("edge_padding_low", "edge_padding_high", "interior_padding"), Integers),
        {},
        plain,
    )
    yield operator(
        "dynamic_gather",
        "`gather` with slice sizes that are an operand.",
        one | dict(start_indices=Integers, slice_sizes=Integers),
        dict(dimension_numbers=AnyAttr, indices_are_sorted=Optional(Bool, False)),
    )
    yield operator(
        "dynamic_slice",
        "A box whose corner is given by operands, and moved as far as it must be to fit.",
        one | dict(start_indices=Variadic(Integers)),
        dict(slice_sizes=integers),
        _keywords(stable, sizes="slice_sizes"),
    )
    yield operator(
        "dynamic_update_slice",
        "The operand with the box that `dynamic_slice` would read replaced.",
        one | dict(update=AnyTensor, start_indices=Variadic(Integers)),
        {},
        plain,
    )
    yield operator(
        "gather",
        "A `dynamic_slice` for each corner in a tensor of corners.",
        one | dict(start_indices=Integers),
        dict(dimension_numbers=AnyAttr, slice_sizes=integers, indices_are_sorted=Optional(Bool, False)),
    )
    yield operator(
        "scatter",
        "Combine each update with the element that its corner and its place in the window give, if there is one.",
        one | dict(scatter_indices=Integers, updates=AnyTensor),
        dict(scatter_dimension_numbers=AnyAttr)
        | dict.fromkeys(("indices_are_sorted", "unique_indices"), Optional(Bool, False)),
        regions=["update_computation"],
    )
    yield operator(
        "sort",
        "Put tensors in one order along a dimension. Equal elements keep theirs.",
        dict(inputs=Tensors),
        dict(dimension=Optional(I64, -1), is_stable=Optional(Bool, False)),
        regions=["comparator"],
        results=dict(outputs=Tensors),
    )
    yield operator(
        "get_dimension_size", "The size of one dimension.", one, dict(dimension=I64), _keywords(stable, dim="dimension")
    )


def _sums(dialect: str, stable: bool, integers: AttrKind) -> Iterator[Op]:
    two, optional = dict(lhs=AnyTensor, rhs=AnyTensor), Optional(integers)
    reduced, outputs = dict(arguments=Tensors), dict(outputs=Tensors)
    precision = dict(
        precision_config=Optional(EnumArray("DEFAULT", "HIGH", "HIGHEST", spelling=f"#{dialect}<precision {{}}>"))
    )
    dot_syntax = (syntax.parse_dot, syntax.print_dot) if stable else None
    yield operator("dot", "The product of vectors or matrices.", two, precision, dot_syntax)
    yield operator(
        "dot_general",
        "Sums of products along the contracting dimensions, for each index of the batching ones.",
        two,
        dict(dot_dimension_numbers=AnyAttr) | precision,
        dot_syntax,
    )
    window = dict(window_strides=optional, lhs_dilation=optional, rhs_dilation=optional)
    groups = dict(feature_group_count=I64, batch_group_count=I64)
    convolution = dict(dimension_numbers=AnyAttr, window_reversal=Optional(AnyAttr)) | window | groups | precision
    yield operator(
        "convolution",
        "The sum of the products of a kernel with each window of the input.",
        two,
        convolution | dict(padding=Optional(Elements)),
        (syntax.parse_convolution, syntax.print_convolution),
    )
    yield operator(
        "dynamic_conv", "`convolution` with padding that is an operand.", two | dict(padding=Integers), convolution
    )
    yield operator(
        "reduce",
        "Combine elements along dimensions. The arguments are the inputs, and then an initial value for each.",
        reduced,
        dict(dimensions=integers),
        (syntax.parse_reduce, syntax.print_reduce),
        regions=["body"],
        results=outputs,
    )
    yield operator(
        "reduce_window",
        "`reduce` on each window of the inputs, which are padded with their initial values.",
        reduced,
        dict(window_dimensions=integers, window_strides=optional, padding=Optional(Elements))
        | dict(base_dilations=optional, window_dilations=optional),
        regions=["body"],
        results=outputs,
    )
    if not stable:
        yield operator(
            "dynamic_reduce_window",
            "`reduce_window` with a window that is given by operands. JAX writes it as a custom call.",
            reduced,
            regions=["body"],
            results=outputs,
        )
    yield operator(
        "batch_norm_inference",
        "(operand - mean) / sqrt(variance + epsilon) * scale + offset, with vectors along one dimension.",
        dict.fromkeys(("operand", "scale", "offset", "mean", "variance"), Reals),
        dict(epsilon=F32, feature_index=I64),
    )


def _control(dialect: str, stable: bool, _: AttrKind) -> Iterator[Op]:
    anything = Variadic(AnyType)
    inputs, outputs = dict(inputs=anything), dict(outputs=anything)
    yield Op(
        "return",
        "End a region.",
        operands=dict(values=anything),
        traits=[Pure, Terminator],
        syntax="attr-dict ($values^ `:` type($values))?",
    )
    yield operator(
        "while",
        "Run the body for as long as the condition holds.",
        inputs,
        {},
        (syntax.parse_while, syntax.print_while),
        regions=["cond", "body"],
        results=outputs,
    )
    yield operator(
        "if", "Run one of two regions.", dict(pred=Booleans), regions=["true_branch", "false_branch"], results=outputs
    )
    yield operator(
        "case",
        "Run one of any number of regions: the last, if the index is out of range.",
        dict(index=Tensor("i32")),
        {},
        None,
        Trait.REPEATED_REGION,
        regions=["branches"],
        results=outputs,
    )
    yield operator(
        "optimization_barrier",
        "The operands.",
        inputs,
        {},
        (syntax.parse_barrier, syntax.print_barrier),
        results=outputs,
    )
    yield operator(
        "tuple",
        "Several values as one.",
        inputs,
        {},
        (syntax.parse_tuple, syntax.print_tuple),
        results=dict(result=AnyType),
        verify=None,
    )
    yield operator(
        "get_tuple_element",
        "One value of a tuple.",
        dict(operand=AnyType),
        dict(index=I32),
        f"$operand `` `[` $index `]` {FUNCTIONAL}",
        results=dict(result=AnyType),
        verify=None,
    )
    yield Op(
        "custom_call",
        "Call a function that is known by its name alone.",
        operands=inputs,
        results=outputs,
        attrs=dict(call_target_name=String),
        syntax=(syntax.parse_custom_call, syntax.print_custom_call),
    )
    yield operator(
        "composite",
        "A named op whose meaning is that of a function.",
        inputs,
        dict(decomposition=Symbol),
        (syntax.parse_composite, syntax.print_composite),
        results=outputs,
        verify=None,
    )
