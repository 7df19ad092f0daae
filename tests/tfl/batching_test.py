"""Random chains of operators that move the batch about: what runs a sample at a time must equal the whole batch."""

import contextlib

import numpy as np
import pytest

import qfuse
from tests.support import tflite_programs as programs
from tests.support.samples import runs_by_sample
from tests.support.tflite_builder import Graph, constant
from tests.support.tflite_programs import floats, ints

BATCH = np.random.default_rng(0).integers(-9, 10, (2, 4, 2)).astype(np.float32)


def numbers(*values):
    return constant(values, np.int32)


def by(name, *operands, **options):
    return lambda graph, x: graph.add(name, [x, *operands], floats(), **options)


def filled(graph, x):
    ones = graph.add("FILL", [graph.add("SHAPE", [x], ints()), constant(1, np.float32)], floats())
    return graph.add("ADD", [x, ones], floats())


def flattened_by_product(graph, x):
    """As `tf.tensordot` writes it."""
    leading = graph.add("GATHER", [graph.add("SHAPE", [x], ints()), numbers(0, 1)], ints())
    rows = graph.add("REDUCE_PROD", [leading, numbers(0)], ints(), keep_dims=True)
    return graph.add("RESHAPE", [x, graph.add("CONCATENATION", [rows, numbers(-1)], ints(), axis=0)], floats())


def twice(name, **options):
    return lambda graph, x: graph.add(name, [x, x], floats(), **options)


def with_transpose(graph, x):
    return graph.add("ADD", [x, SWAP(graph, x)], floats())


SWAP, TO_ROWS = by("TRANSPOSE", numbers(1, 0, 2)), by("RESHAPE", numbers(-1, 4, 2))
SPREAD, JOIN = (by(name, numbers(2), numbers([0, 0])) for name in ("SPACE_TO_BATCH_ND", "BATCH_TO_SPACE_ND"))
DENSE = by("FULLY_CONNECTED", constant([[1, 2], [3, -1]], np.float32))
LAST = by("STRIDED_SLICE", numbers(-1, 0), numbers(0, 0), numbers(1, 1), begin_mask=2, end_mask=2, shrink_axis_mask=1)
STEPS = [
    *(SWAP, SWAP, TO_ROWS, TO_ROWS, SPREAD, JOIN, DENSE, LAST, filled, flattened_by_product, with_transpose),
    *(by("TRANSPOSE", numbers(*order)) for order in ((2, 0, 1), (1, 2, 0), (1, 0))),
    *(by("RESHAPE", numbers(*shape)) for shape in ((2, -1, 2), (-1, 2), (4, -1), (-1, 8), (1, -1, 2), (2, 2, -1))),
    *(by(name, numbers(axis)) for name in ("REVERSE_V2", "SUM", "EXPAND_DIMS") for axis in (0, 1, -1)),
    *(by("GATHER", index, axis=axis) for index in (numbers(1, 0), constant(0, np.int32)) for axis in (0, 1)),
    *(twice(name, axis=axis) for name in ("CONCATENATION", "PACK") for axis in (0, 1)),
    *(by("SLICE", numbers(0, 0, 0), numbers(*sizes)) for sizes in ((-1, 1, 2), (1, -1, 2))),
    by("MUL", constant([[[1]], [[2]]], np.float32)),
    by("TILE", numbers(1, 2, 1)),
    by("SOFTMAX", beta=1.0),
    twice("BATCH_MATMUL", adj_y=True),
    lambda graph, x: graph.add("RESHAPE", [x, programs.shape_with_batch(graph, x, -1)], floats()),
]


def is_proven(steps):
    """Checks the proof too, if there is one."""
    graph = Graph([x := floats(1, 4, 2, signature=(-1, 4, 2))])
    for step in steps:
        x = step(graph, x)
    return runs_by_sample(graph.serialize([x]), BATCH)


@pytest.mark.parametrize(
    ("steps", "proven"),
    [
        ([SPREAD, DENSE, by("RESHAPE", numbers(-1, 2, 2)), JOIN], False),
        ([SWAP, filled, LAST], False),
        ([flattened_by_product, DENSE, TO_ROWS], True),
        ([SPREAD, TO_ROWS], False),
        ([SWAP, TO_ROWS], False),
        ([with_transpose], False),
    ],
)
def test_the_batch_is_followed(steps, proven):
    assert is_proven(steps) == proven


def test_random_chains():
    rng, proven = np.random.default_rng(0), 0
    for _ in range(600):
        with contextlib.suppress(qfuse.Error):
            proven += is_proven([STEPS[index] for index in rng.integers(len(STEPS), size=rng.integers(2, 5))])
    assert proven > 20


def test_a_free_batch_with_a_free_length():
    graph = Graph([x := floats(1, 4, 2, signature=(-1, -1, 2))])
    model = qfuse.compile(graph.serialize([graph.add("SUM", [x, numbers(1)], floats(1, 2, signature=(-1, 2)))]))
    for batch in (BATCH, BATCH[:, :3].copy(), BATCH[:1]):
        np.testing.assert_array_equal(model(batch), batch.sum(1), strict=True)
