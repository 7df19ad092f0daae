"""For each clause of the proof that samples are independent, a function of which it alone is false."""

import pytest

from qfuse import ir
from qfuse.api.loading import entry_function
from qfuse.dialects.func import interface
from qfuse.dialects.registry import DIALECTS
from qfuse.transforms.shapes.passes_gen import TileSamples

ROWS = "Bx4"


def typed(shape):
    return f"tensor<{shape}xi32>"


def nest(name, shape, *operands, body="", result="a0", loops="i, j", output="i, j"):
    """Each operand is a name, a shape and the indices at which it is read. The body has them as %a0, %a1 and so on."""
    maps = ", ".join(f"affine_map<({loops}) -> ({each})>" for each in [*(each[2] for each in operands), output])
    kinds = ", ".join('"parallel"' if loop in output else '"reduction"' for loop in loops.split(", "))
    ins = ", ".join(f"%{each[0]}" for each in operands), ", ".join(typed(each[1]) for each in operands)
    arguments = "".join(f"%a{index}: i32, " for index in range(len(operands)))
    return f"""%empty_{name} = tensor.empty() : {typed(shape)}
      %{name} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}
          ins({ins[0]} : {ins[1]}) outs(%empty_{name} : {typed(shape)}) {{
      ^bb0({arguments}%old: i32):
        {body}
        linalg.yield %{result} : i32
      }} -> {typed(shape)}
      """


def each_element(body):
    """The body has the counters %i and %j, and gives %r."""
    counters = "%i = linalg.index 0 : index \n %j = linalg.index 1 : index \n"
    return nest("y", ROWS, ("x", ROWS, "i, j"), body=counters + body, result="r")


def read(indices, source="x", shape=ROWS):
    return f"%r = tensor.extract %{source}[{indices}] : {typed(shape)}\n"


def spread(source):
    return nest("y", ROWS, (source, "4", "j"))


def sliced(name, source, before, after, offsets, strides="1, 1"):
    sizes, types = after.replace("x", ", "), f"{typed(before)} to {typed(after)}"
    return f"%{name} = tensor.extract_slice %{source}[{offsets}] [{sizes}] [{strides}] : {types}\n"


def padded(name, after, low):
    return f"""%{name} = tensor.pad %x low[{low}] high[0, 0] {{
      ^bb0(%p: index, %q: index):
        tensor.yield %zero : i32
      }} : {typed(ROWS)} to {typed(after)}
      """


def regrouped(name, source, before, after):
    flat = typed("?{4 * batch}")
    return f"""%flat_{name} = tensor.collapse_shape %{source} [[0, 1]] : {typed(before)} into {flat}
      %{name} = tensor.expand_shape %flat_{name} [[0, 1]] output_shape [{after.replace("x", ", ")}]
        : {flat} into {typed(after)}
      """


def is_tiled(body, result=ROWS):
    text = f"""func.func @main(%x: {typed(ROWS)}) -> {typed(result)}
        attributes {{qfuse.unknowns = unknowns<"batch ~ 16", "1 <= batch <= 4">}} {{
      %zero = arith.constant 0 : i32
      %first = arith.constant 0 : index
      %table = arith.constant dense<{list(range(16))}> : {typed("16")}
      {body}
      return %y : {typed(result)}
    }}"""
    module = ir.parse(text.replace("B", "?{batch}"), DIALECTS)
    ir.PassManager([TileSamples()]).run(module)
    return interface.SAMPLES in entry_function(module).attributes


DOUBLED = "?{2 * batch}x2"
INDEPENDENT = {
    "a column of its own": each_element(read("%i, %first")),
    "a table": sliced("t", "table", "16", "4", "3", "1") + spread("t"),
    "shifted columns": padded("p", "Bx5", "0, 1") + sliced("y", "p", "Bx5", ROWS, "0, 0"),
    "halves of rows": regrouped("h", "x", ROWS, DOUBLED)
    + nest("t", DOUBLED, ("h", DOUBLED, "i, 1 - j"))
    + regrouped("y", "t", DOUBLED, ROWS),
}
DEPENDENT = {
    "the batch as a number": "%size = arith.constant B : i32\n" + nest("y", ROWS, ("x", ROWS, "i, j"), result="size"),
    "a slice of a table at the batch": sliced("t", "table", "16", "4", "B", "1") + spread("t"),
    "a table read at the batch": nest("t", "4", ("table", "16", "j + B"), loops="j", output="j") + spread("t"),
    "each sample reads a table at the batch": nest("y", ROWS, ("table", "16", "j + B")),
    "samples across rows": regrouped("h", "x", ROWS, "4xB")
    + nest("t", "4xB", ("h", "4xB", "3 - i, j"))
    + regrouped("y", "t", "4xB", ROWS),
    "a count of samples": "%ones = tensor.empty() : tensor<BxBxi32>\n"
    + nest("y", ROWS, ("ones", "BxB", "i, k"), loops="i, j, k", body="%r = arith.addi %old, %a0 : i32", result="r"),
    "every other sample": nest("y", ROWS, ("x", ROWS, "i floordiv 2, j"), ("x", ROWS, "i, j")),
    "a table by the sample's number": nest("y", ROWS, ("table", "16", "i + j")),
    "the sample's number picks a column": nest("y", ROWS, ("x", ROWS, "i, i")),
    "the sample's number as a value": each_element("%r = arith.index_cast %i : index to i32"),
    "a look-up by the sample's number": each_element(read("%i", "table", "16")),
    "a look-up in the first sample": each_element(read("%first, %j")),
    "the first of twice as many rows": regrouped("h", "x", ROWS, DOUBLED)
    + each_element(read("%i, %first", "h", DOUBLED)),
    "the first sample": sliced("t", "x", ROWS, "1x4", "0, 0") + nest("y", ROWS, ("t", "1x4", "0, j")),
    "the first sample by a nest": nest("t", "4", ("x", ROWS, "0, j"), loops="j", output="j") + spread("t"),
    "the first sample by look-ups": nest(
        "t", "4", ("table", "16", "0"), loops="j", output="j", body=read("%first, %first"), result="r"
    )
    + spread("t"),
    "one element": read("%first, %first") + nest("y", ROWS, ("x", ROWS, "i, j"), result="r"),
    "half of the rows": regrouped("h", "x", ROWS, DOUBLED)
    + sliced("t", "h", DOUBLED, "Bx2", "0, 0")
    + nest("y", ROWS, ("t", "Bx2", "i, 0")),
    "the first sample again and again": sliced("y", "x", ROWS, ROWS, "0, 0", "0, 1"),
    "a square of rows": "%e = tensor.empty() : tensor<?{batch * batch}xi32>\n" + each_element(read("%i, %j")),
    "columns at the batch": padded("p", "Bx8", "0, 4") + sliced("y", "p", "Bx8", ROWS, "0, B"),
}


@pytest.mark.parametrize("name", INDEPENDENT)
def test_independent_samples_run_one_at_a_time(name):
    assert is_tiled(INDEPENDENT[name])


@pytest.mark.parametrize("name", DEPENDENT)
def test_samples_that_depend_on_the_batch_stay_together(name):
    assert not is_tiled(DEPENDENT[name])


def test_a_slice_that_drops_an_axis_is_not_followed():
    body = f"""%t = tensor.expand_shape %x [[0, 1], [2]] output_shape [1, B, 4] : {typed(ROWS)} into {typed("1xBx4")}
      %y = tensor.extract_slice %t[0, 0, 0] [1, B, 1] [1, 1, 1] : {typed("1xBx4")} to {typed("B")}"""
    assert not is_tiled(body, "B")


def test_a_result_without_the_batch_is_computed_once():
    assert not is_tiled(sliced("y", "table", "16", "4", "0", "1"), "4")
