"""Random chains of linalg ops, on tensors and on buffers, keep their values through every way of tiling."""

import numpy as np
import pytest

from qfuse.dialects.linalg.interface import is_structured
from qfuse.transforms.tiling.legality import is_fusable
from qfuse.transforms.tiling.loops import tile_and_fuse
from qfuse.transforms.tiling.nest import Nest
from tests.support.tiling import arguments_for, assert_same, check, observe, ops, parse, transform

SIZE = 7
IDENTITY = "affine_map<(i, j) -> (i, j)>"
READS = [IDENTITY] * 4 + [f"affine_map<(i, j) -> {at}>" for at in ("(j, i)", "(i, 0)", "(i floordiv 2, j)")]


class Chain:
    """Square operands, so that any may feed any op. Buffers are reused, which makes every kind of dependence."""

    def __init__(self, seed, container, dynamic):
        self.rng, self.on_buffers = np.random.default_rng(seed), container == "memref"
        self.type = f"{container}<{'?x?' if dynamic else f'{SIZE}x{SIZE}'}xi32>"
        self.values = [f"%a{number}" for number in range(5)]
        self.arguments, self.lines = list(self.values), ["%seven = arith.constant 7 : i32"]
        for _ in range(self.rng.integers(2, 6)):
            self.add()

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def add(self):
        lhs = self.values[-1]
        rhs, out = self.pick(self.values), self.pick(self.values)
        if self.on_buffers:
            out = self.pick([value for value in self.values if value not in (lhs, rhs)])
        type = self.type
        operands = f"ins({lhs}, {rhs} : {type}, {type}) outs({out} : {type})"
        generic = f"""linalg.generic {{
            indexing_maps = [{self.pick(READS)}, {self.pick(READS)}, {IDENTITY}],
            iterator_types = ["parallel", "parallel"]}} {operands} {{
          ^bb0(%x: i32, %y: i32, %old: i32):
            %index = linalg.index {self.pick([0, 1])} : index
            %number = arith.index_cast %index : index to i32
            %product = arith.muli %x, {self.pick(["%number", "%old", "%seven"])} : i32
            %sum = arith.addi %product, %y : i32
            linalg.yield %sum : i32
          }}"""
        fill = f"linalg.fill ins(%seven : i32) outs({out} : {type})"
        op = self.pick([generic, generic, generic, f"linalg.matmul {operands}", f"linalg.matmul {operands}", fill])
        if self.on_buffers:
            self.lines.append(op)
            self.values = [*(value for value in self.values if value != out), out]
        else:
            self.values.append(f"%v{len(self.values)}")
            self.lines.append(f"{self.values[-1]} = {op} -> {type}")

    def sizes(self):
        return ",".join(map(str, self.rng.integers(0, SIZE + 2, 3)))

    @property
    def text(self):
        signature = ", ".join(f"{name}: {self.type}" for name in self.arguments)
        body = "\n".join([*self.lines, f"return {self.values[-1]} : {self.type}"])
        return f"func.func @main({signature}) -> {self.type} {{\n{body}\n}}"

    def check(self, pipeline):
        return check(self.text, pipeline, [(SIZE, SIZE)] * 5)


@pytest.fixture(
    params=[(container, dynamic) for container in ("tensor", "memref") for dynamic in (False, True)], ids=str
)
def chains(request):
    return [Chain(seed, *request.param) for seed in range(25)]


@pytest.mark.parametrize("kind", ["for", "parallel", "forall"])
def test_tiling(chains, kind):
    modules = [chain.check(f"linalg-tile{{tile-sizes={chain.sizes()} loop-type={kind}}}") for chain in chains[:8]]
    assert all("scf." in str(module) for module in modules)


def test_fusing_sequences(chains):
    modules = [chain.check(f"test-linalg-tile-and-fuse{{tile-sizes={chain.sizes()}}}") for chain in chains]
    assert sum(count_fused(module) > 1 for module in modules) >= 3


@pytest.mark.parametrize("kind", ["for", "parallel"])
def test_fusing_into_tiled_loops(chains, kind):
    fused = 0
    for chain in chains:
        module = parse(chain.text)
        arguments = arguments_for(module, [(SIZE, SIZE)] * 5)
        expected = observe(module, arguments)
        root = Nest.of([op for op in module.walk() if is_structured(op)][-1])
        sizes = {loop: int(chain.rng.integers(2, 5)) for loop in (0, 1) if is_fusable(root, loop)}
        if sizes:
            tile_and_fuse(root, sizes, kind)
            root.op.erase()
            assert_same(observe(transform(module, "test-linalg-greedy-fusion"), arguments), expected)
            fused += count_fused(module) > 1
    assert fused >= 3


def count_fused(module):
    return sum(is_structured(op) and op.parent_op.name != "func.func" for op in module.walk())


def test_an_inner_reduction_loop_is_not_cut_where_the_order_of_terms_matters():
    text = """func.func @main(%x: memref<3x4xi32>, %y: memref<i32>) {
      linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> ()>],
          iterator_types = ["reduction", "reduction"]} ins(%x : memref<3x4xi32>) outs(%y : memref<i32>) {
      ^bb0(%digit: i32, %number: i32):
        %doubled = arith.addi %number, %number : i32
        %next = arith.addi %doubled, %digit : i32
        linalg.yield %next : i32
      }
      return
    }"""
    assert len(ops(check(text, "builtin.module(func.func(linalg-tile{tile-sizes=2,2}))"), "scf.for")) == 1
