"""Small .tflite models with state, control flow, signatures and free sizes."""

import numpy as np

from tests.support.tflite_builder import Graph, Tensor, constant, serialize


def floats(*shape, **fields):
    return Tensor(shape, np.float32, **fields)


def ints(*shape):
    return Tensor(shape, np.int32)


def _handle(graph):
    return graph.add("VAR_HANDLE", [], Tensor((), "RESOURCE"), container="", shared_name="total")


def accumulator_graphs():
    """Adds each input to a variable that starts at [10, 20], and gives the sum."""
    main, setup = Graph(), Graph()
    setup.add("ASSIGN_VARIABLE", [_handle(setup), constant([10, 20], np.float32)], [])
    main.add("CALL_ONCE", [], [], init_subgraph_index=1)
    handle = _handle(main)
    total = main.add("ADD", [main.add("READ_VARIABLE", [handle], floats(2)), main.input(floats(2))], floats(2))
    main.add("ASSIGN_VARIABLE", [handle, total], [])
    main.outputs = [total]
    return [main, setup]


def _bytes():
    return Tensor((3,), np.uint8, 0.5, 10)


def loop():
    """Doubles a quantized tensor as often as its second input says."""
    main, condition, body = graphs = [Graph([_bytes(), ints()]) for _ in range(3)]
    condition.outputs = [condition.add("GREATER", [condition.inputs[1], constant(0, np.int32)], Tensor((), bool))]
    body.outputs = [
        body.add("ADD", [body.inputs[0]] * 2, _bytes(), fused_activation_function="NONE"),
        body.add("SUB", [body.inputs[1], constant(1, np.int32)], ints()),
    ]
    main.outputs = main.add("WHILE", main.inputs, [_bytes(), ints()], cond_subgraph_index=1, body_subgraph_index=2)[:1]
    return serialize(graphs)


def sequence_loop(steps):
    """Appends the negation of the first `i` elements to a vector, for each `i` below `steps`."""
    main, condition, body = graphs = [Graph([floats(2)]), *(Graph([floats(2), ints(1)]) for _ in range(2))]
    condition.outputs = [condition.add("LESS", [condition.inputs[1], constant([steps], np.int32)], Tensor((), bool))]
    vector, counter = body.inputs
    head = body.add("NEG", [body.add("SLICE", [vector, constant([0], np.int32), counter], floats())], floats())
    body.outputs = [
        body.add("CONCATENATION", [vector, head], floats(), axis=0),
        body.add("ADD", [counter, constant([1], np.int32)], ints(1)),
    ]
    inits, options = [*main.inputs, constant([0], np.int32)], dict(cond_subgraph_index=1, body_subgraph_index=2)
    main.outputs = main.add("WHILE", inits, [floats(), ints(1)], **options)[:1]
    return serialize(graphs)


def branch(else_subgraph=2):
    """The square of the second input if the first is true, else its negation."""
    main, *arms = Graph([Tensor((1,), bool), floats(2)]), Graph([floats(2)]), Graph([floats(2)])
    for arm, name in zip(arms, ("SQUARE", "NEG"), strict=True):
        arm.outputs = [arm.add(name, arm.inputs, floats(2))]
    main.outputs = [main.add("IF", main.inputs, floats(2), then_subgraph_index=1, else_subgraph_index=else_subgraph)]
    return serialize([main, *arms])


def composite():
    """The negated square of the input, as a composite."""
    main, parts = Graph([floats(2)]), Graph([floats(2)])
    parts.outputs = [parts.add("NEG", [parts.add("SQUARE", parts.inputs, floats(2))], floats(2))]
    options = dict(
        name="my.layer", decomposition_subgraph_index=1, composite_attributes=np.uint8([0, 0, 1, 0, 0, 36, 1])
    )
    main.outputs = [main.add("STABLEHLO_COMPOSITE", main.inputs, floats(2), **options)]
    return serialize([main, parts])


def sparse_blocks(dtype):
    """A model that adds a matrix to its input, and that matrix. The file has three of its six blocks of 2 x 3."""
    values, matrix = np.arange(1, 19).reshape(3, 2, 3), np.zeros((6, 6), np.float32)
    matrix[:2, :3], matrix[:2, 3:], matrix[4:, 3:] = values
    graph, scale = Graph([floats(6, 6)]), 1.0 if dtype == np.int8 else None
    sparsity = (0, 1, 2, 3), (0, 1), [3, ([0, 2, 2, 3], [0, 1, 1]), 2, 3]
    stored = Tensor((6, 6), dtype, scale, data=values.astype(dtype), sparsity=sparsity)
    dense = graph.add("DENSIFY", [stored], Tensor((6, 6), dtype, scale))
    dense = dense if dtype == np.float32 else graph.add("DEQUANTIZE", [dense], floats(6, 6))
    return graph.serialize([graph.add("ADD", [*graph.inputs, dense], floats(6, 6))]), matrix


def two_signatures():
    """The ports of "difference" are in another order than its subgraph's."""
    first, second = Graph([floats(1, 2, signature=(-1, 2)) for _ in range(2)]), Graph([floats(3)])
    first.outputs = [first.add("SUB", first.inputs, floats(1, 2, signature=(-1, 2)))]
    second.outputs = [second.add("NEG", second.inputs, floats(3))]
    signatures = {
        "difference": (0, dict(a=first.inputs[1], b=first.inputs[0]), dict(b_minus_a=first.outputs[0])),
        "negation": (1, dict(x=second.inputs[0]), dict(y=second.outputs[0])),
    }
    return serialize([first, second], signatures)


def shape_with_batch(graph, x, *rest):
    """The shape [batch, *rest], with the batch size read at run time, as Keras writes it."""
    sizes = graph.add("SHAPE", [x], ints(), out_type="INT32")
    bounds = (constant([bound], np.int32) for bound in (0, 1, 1))
    batch = graph.add("STRIDED_SLICE", [sizes, *bounds], ints(), shrink_axis_mask=1)
    parts = [batch, *(constant(size, np.int32) for size in rest)]
    return graph.add("PACK", parts, ints(), values_count=len(parts), axis=0)
