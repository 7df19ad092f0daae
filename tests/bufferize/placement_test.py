"""Tensors that share buffers keep their values, and those that can share do."""

import numpy as np
import pytest

from qfuse.transforms.bufferize.buffers import root_of
from tests.support.running import CPUS, run_everywhere
from tests.support.tensor_programs import Program
from tests.support.tiling import assert_same, observe, ops, parse, transform

ON_THE_HEAP = "test-bufferize,buffer-placement,lmhlo-to-tensors"
IN_THE_ARENA = "form-kernels,bufferize-kernels"
PRELUDE = """
!v2 = tensor<2xi32> !v4 = tensor<4xi32> !v6 = tensor<6xi32> !v8 = tensor<8xi32>
#same = {indexing_maps = [affine_map<(i) -> (i)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]}
"""


def doubled(name, source, size):
    return f"""%empty_{name} = tensor.empty() : !v{size}
      %{name} = linalg.generic #same ins(%{source} : !v{size}) outs(%empty_{name} : !v{size}) {{
      ^bb0(%x: i32, %old: i32):
        %y = arith.addi %x, %x : i32
        linalg.yield %y : i32
      }} -> !v{size}"""


def padded(name, source, size):
    return f"""%{name} = tensor.pad %{source} low[1] high[1] {{
      ^bb0(%i: index):
        %nine = arith.constant 9 : i32
        tensor.yield %nine : i32
      }} : !v{size} to !v{size + 2}"""


def program(results, body):
    return f"{PRELUDE} func.func @main(%a: !v2, %b: !v4) -> ({results}) {{\n{body} : {results}\n}}"


def run(text):
    """The outputs for [1, 2] and [3, 4, 5, 6], and how many kernels only copy."""
    outputs = run_everywhere(text, [np.int32([1, 2]), np.int32([3, 4, 5, 6])], cpus=CPUS[-1:])
    kernels = ops(transform(parse(text), IN_THE_ARENA), "kernel.fused")
    return [output.tolist() for output in outputs], sum(len(list(op.epilogue.block)) == 1 for op in kernels)


@pytest.mark.parametrize("seed", range(25))
def test_random_programs_in_the_arena(seed):
    random = Program(seed)
    assert run_everywhere(random.text, random.inputs, cpus=CPUS[-1:])


@pytest.mark.parametrize("seed", range(25, 75))
def test_random_programs_on_the_heap(seed):
    random = Program(seed)
    module = transform(parse(random.text), ON_THE_HEAP)
    assert_same(observe(module, random.inputs), observe(parse(random.text), random.inputs))
    freed = set()
    for op in module.walk():
        assert freed.isdisjoint(map(root_of, op.operands))
        freed.update(op.operands if op.name == "memref.dealloc" else ())
    returned = {root_of(value) for value in ops(module, "func.return")[0].operands}
    assert freed == {op.result for op in ops(module, "memref.alloc")} - returned


def test_a_tensor_inside_two_pads_survives_an_update_of_the_outer():
    body = f"""{doubled("v", "a", 2)} {padded("p", "v", 2)} {padded("q", "p", 4)}
      %r = tensor.insert_slice %b into %q[1] [4] [1] : !v4 into !v6
      {doubled("s", "r", 6)} {doubled("w", "v", 2)}
      return %s, %w"""
    assert run(program("!v6, !v2", body))[0] == [[18, 6, 8, 10, 12, 18], [4, 8]]


def test_a_slice_computed_early_survives_the_insertions_before_its_own():
    body = f"""{doubled("whole", "b", 4)} {doubled("late", "a", 2)}
      %first = tensor.insert_slice %a into %whole[0] [2] [1] : !v2 into !v4
      %second = tensor.insert_slice %late into %first[2] [2] [1] : !v2 into !v4
      {doubled("s", "second", 4)}
      return %s"""
    assert run(program("!v4", body))[0] == [[2, 4, 4, 8]]


def test_a_tensor_is_not_overwritten_while_a_slice_of_it_is_read():
    body = f"""{doubled("v", "b", 4)}
      %slice = tensor.extract_slice %v[0] [2] [1] : !v4 to !v2
      %r = tensor.insert_slice %a into %v[0] [2] [1] : !v2 into !v4
      {doubled("s", "r", 4)} {doubled("w", "slice", 2)}
      return %s, %w"""
    assert run(program("!v4, !v2", body))[0] == [[2, 4, 20, 24], [12, 16]]


def test_a_loop_swaps_what_it_carries():
    body = f"""{doubled("v", "a", 2)}
      %c0 = arith.constant 0 : index %c1 = arith.constant 1 : index %c3 = arith.constant 3 : index
      %r:2 = scf.for %i = %c0 to %c3 step %c1 iter_args(%p = %a, %q = %v) -> (!v2, !v2) {{
        scf.yield %q, %p : !v2, !v2
      }}
      return %r#0, %r#1"""
    assert run(program("!v2, !v2", body))[0] == [[2, 4], [1, 2]]


def test_a_value_is_returned_twice_and_padded_beside_an_argument():
    body = f"{doubled('v', 'a', 2)} {padded('p', 'v', 2)} return %v, %p, %v, %a"
    assert run(program("!v2, !v4, !v2, !v2", body))[0] == [[2, 4], [9, 2, 4, 9], [2, 4], [1, 2]]


def test_slices_pads_and_concatenations_cost_no_copy():
    body = f"""%slice = tensor.extract_slice %b[1] [2] [2] : !v4 to !v2
      {doubled("left", "slice", 2)} {doubled("right", "b", 4)}
      %empty = tensor.empty() : !v6
      %first = tensor.insert_slice %left into %empty[0] [2] [1] : !v2 into !v6
      %both = tensor.insert_slice %right into %first[2] [4] [1] : !v4 into !v6
      {padded("p", "both", 6)}
      return %p"""
    assert run(program("!v8", body)) == ([[9, 8, 12, 6, 8, 10, 12, 9]], 0)


def test_a_loop_that_updates_tiles_copies_only_the_tile():
    body = f"""{doubled("v", "b", 4)}
      %c0 = arith.constant 0 : index %c2 = arith.constant 2 : index %c4 = arith.constant 4 : index
      %r = scf.for %i = %c0 to %c4 step %c2 iter_args(%whole = %v) -> (!v4) {{
        %tile = tensor.extract_slice %whole[%i] [2] [1] : !v4 to !v2
        {doubled("new", "tile", 2)}
        %next = tensor.insert_slice %new into %whole[%i] [2] [1] : !v2 into !v4
        scf.yield %next : !v4
      }}
      return %r"""
    assert run(program("!v4", body)) == ([[12, 16, 20, 24]], 1)
