"""Fusion into loops over buffers: where it happens, where it must not, and that values stay either way."""

import itertools

import pytest

from tests.support.tiling import check, ops

PRODUCERS = {
    "overwrite": "linalg.mul ins(%a, %a : !m, !m) outs(%t : !m)",
    "accumulate": "linalg.matmul ins(%a, %a : !m, !m) outs(%t : !m)",
}


def program(producer, rows=2, step=2, upper="%n", repeats=None, parallel=False, between="", inside="", updates=False):
    """Loops add the rows of %t to those of %out, or the other way round if `updates`."""
    source, target = ("%o", "%v") if updates else ("%v", "%o")
    loop = (
        f"scf.parallel (%i) = (%c0) to ({upper}) step (%step)"
        if parallel
        else f"scf.for %i = %c0 to {upper} step %step"
    )
    return f"""
    !m = memref<?x?xi32> !v = memref<?x?xi32, strided<[?, 1], offset: ?>>
    func.func @main(%a: !m, %t: !m, %out: !m, %short: !m) {{
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %c3 = arith.constant 3 : index
      %step = arith.constant {step} : index
      %one = arith.constant 1 : i32
      %n = memref.dim %t, %c0 : !m
      %width = memref.dim %t, %c1 : !m
      %fewer = memref.dim %short, %c0 : !m
      %none = memref.dim %short, %c1 : !m
      {PRODUCERS[producer]}
      {between}
      {f"scf.for %k = %c0 to {repeats} step %c1 {{" if repeats else ""}
      {loop} {{
        %rows = affine.min affine_map<(i)[n] -> ({rows}, n - i)>(%i)[%n]
        %v = memref.subview %t[%i, 0] [%rows, %width] [1, 1] : !m to !v
        %o = memref.subview %out[%i, 0] [%rows, %width] [1, 1] : !m to !v
        linalg.add ins({source}, {target} : !v, !v) outs({target} : !v)
        {inside}
      }}
      {"}" if repeats else ""}
      return
    }}"""


def is_fused(producer, **options):
    module = check(program(producer, **options), "test-linalg-greedy-fusion", [(7, 7)] * 3 + [(3, 0)])
    (op,) = ops(module, PRODUCERS[producer].split()[0])
    return op.parent_op.name != "func.func"


@pytest.mark.parametrize(
    ("producer", "options", "expected"),
    [
        ("accumulate", {}, True),
        ("accumulate", dict(parallel=True), True),
        ("accumulate", dict(updates=True, repeats="%c3"), True),
        ("accumulate", dict(rows=1), True),
        ("overwrite", dict(rows=3), True),
        ("overwrite", dict(upper="%fewer"), True),
        ("overwrite", dict(upper="%none"), True),
        ("accumulate", dict(rows=3), False),
        ("overwrite", dict(rows=3, updates=True), False),
        ("overwrite", dict(rows=3, parallel=True), False),
        ("accumulate", dict(upper="%fewer"), False),
        ("overwrite", dict(repeats="%none"), False),
        ("overwrite", dict(between="linalg.fill ins(%one : i32) outs(%a : !m)"), False),
        ("overwrite", dict(between="linalg.copy ins(%t : !m) outs(%out : !m)"), False),
        ("overwrite", dict(inside="memref.store %one, %a[%c3, %c0] : !m"), False),
        ("overwrite", dict(inside="memref.copy %t, %out : !m to !m"), False),
    ],
    ids=str,
)
def test_what_is_fused(producer, options, expected):
    assert is_fused(producer, **options) == expected


@pytest.mark.parametrize("producer", PRODUCERS)
def test_every_combination_keeps_the_values(producer):
    choices = dict(rows=[1, 2, 3], upper=["%n", "%fewer", "%c0"], repeats=[None, "%c3", "%none"], updates=[False, True])
    outcomes = {
        is_fused(producer, **dict(zip(choices, each, strict=True))) for each in itertools.product(*choices.values())
    }
    assert outcomes == {False, True}


def test_overlapping_views_are_not_tiled():
    text = """
    !low = memref<6xi32, strided<[1]>> !high = memref<6xi32, strided<[1], offset: 1>>
    func.func @main(%m: memref<7xi32>) {
      %low = memref.subview %m[0] [6] [1] : memref<7xi32> to !low
      %high = memref.subview %m[1] [6] [1] : memref<7xi32> to !high
      linalg.copy ins(%high : !high) outs(%low : !low)
      return
    }"""
    assert not ops(check(text, "linalg-tile{tile-sizes=2 loop-type=parallel}"), "scf.parallel")
