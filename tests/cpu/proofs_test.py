"""For each fact that the compiler proves before it takes a cheaper way, a program of which that fact is false.

`run_everywhere` compares the literal program with every later stage, so a test fails if its proof is left out.
"""

import re

import numpy as np
import pytest

import qfuse
from qfuse.transforms.rescale.epilogue import integer_forms, simplify
from tests.support.layers import lowered_kernels, op_names
from tests.support.running import CPUS, run_everywhere
from tests.support.tflite_builder import Graph, Tensor, constant

SHORTS = np.arange(-(2**15), 2**15, dtype=np.int16)
LEAST = -(2**31)
TYPES = {"int8": "i8", "int16": "i16", "int32": "i32", "float32": "f32"}


def type_of(array):
    return f"tensor<{''.join(f'{size}x' for size in array.shape)}{TYPES[array.dtype.name]}>"


def function(inputs, results, body):
    """In the body, `5:i32` stands for a constant. The arguments are %x0, %x1, ... and the results %y0, %y1, ..."""
    literal, constants = re.compile(r"(-?[\d.]+):([if]\d+)"), {}
    body = literal.sub(lambda found: constants.setdefault(found.groups(), f"%c{len(constants)}"), body)
    lines = [f"{name} = arith.constant {value} : {type}" for (value, type), name in constants.items()]
    arguments = ", ".join(f"%x{index}: {type_of(array)}" for index, array in enumerate(inputs))
    names, types = ", ".join(f"%y{index}" for index in range(len(results))), ", ".join(results)
    return "\n".join([f"func.func @main({arguments}) -> ({types}) {{", *lines, body, f"return {names} : {types} }}"])


def mapped(name, result, body, **operands):
    """An elementwise op. Its body reads %a and %b, and gives %r. `operands` has each one's type by its name."""
    elements = [type.rpartition("x")[2][:-1] for type in (*operands.values(), result)]
    arguments = ", ".join(map("%{}: {}".format, [*"ab"[: len(operands)], "old"], elements))
    return f"""%empty_{name} = tensor.empty() : {result}
      %{name} = linalg.map ins({", ".join(f"%{each}" for each in operands)} : {", ".join(operands.values())})
          outs(%empty_{name} : {result}) ({arguments}) {{
        {body}
        linalg.yield %r : {elements[-1]}
      }}
      """


def elementwise(inputs, element, body, before=""):
    result = f"tensor<{''.join(f'{size}x' for size in inputs[0].shape)}{element}>"
    operands = {f"x{index}": type_of(array) for index, array in enumerate(inputs)}
    return function(inputs, [result], before + mapped("y0", result, body, **operands))


def check(text, inputs):
    return run_everywhere(text, inputs, cpus=CPUS[::2], tolerance=0)[0]


def check_elementwise(inputs, element, body, before=""):
    return check(elementwise(inputs, element, body, before), inputs)


def scale(value, multiplier, shift, mode="DOUBLE_ROUND"):
    return f"tosa.apply_scale {value}, {multiplier}, {shift}:i8 {{rounding_mode = {mode}}} : (i32, i32, i8) -> i32"


def to_byte(value, low=-128, high=127, name="r"):
    return f"""
      %above = arith.maxsi {value}, {low}:i32 : i32
      %within = arith.minsi %above, {high}:i32 : i32
      %{name} = arith.trunci %within : i32 to i8
    """


@pytest.mark.parametrize(
    ("multiplier", "shift", "bits"),
    [(2**30, 47, 26), (5 * 2**28, 48, 30), (1261933646, 49, 30)],
    ids=["bits", "one slope", "two slopes"],
)
def test_a_float_form_that_misses_a_step_is_not_used(multiplier, shift, bits):
    # These steps lie so far apart that a float32 cannot tell every input from the next.
    edges = np.rint((np.arange(-128, 129) - 0.5) * 2.0**shift / multiplier).astype(int)
    values = np.add.outer(edges, np.arange(-16, 16)).clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1).ravel()
    body = f"%v = arith.shrsi %a, {32 - bits}:i32 : i32 \n %s = {scale('%v', f'{multiplier}:i32', shift)}"
    outputs = check_elementwise([(values << 32 - bits).astype(np.int32)], "i8", body + to_byte("%s"))
    assert len(np.unique(outputs)) == 256


def test_a_sum_that_would_become_the_bits_of_nan_is_converted():
    # The second channel is dead, and must give 0 for every input. NaN times 0 would not.
    x = np.linspace(LEAST, 2**16, 2**14).astype(np.int32).repeat(2).reshape(-1, 2)
    table = f"%m = arith.constant dense<{[[2**30, 0]]}> : tensor<1x2xi32>\n"
    text = function(
        [x],
        [result := "tensor<16384x2xi8>"],
        f"""{table} %e = tensor.empty() : {result}
        %y0 = linalg.generic {{iterator_types = ["parallel", "parallel"], indexing_maps = [affine_map<(i, c) -> (i, c)>,
            affine_map<(i, c) -> (0, c)>, affine_map<(i, c) -> (i, c)>]}}
            ins(%x0, %m : {type_of(x)}, tensor<1x2xi32>) outs(%e : {result}) {{
        ^bb0(%a: i32, %b: i32, %old: i8):
          %v = arith.minsi %a, 65536:i32 : i32
          %s = {scale("%v", "%b", 38)} {to_byte("%s")}
          linalg.yield %r : i8
        }} -> {result}""",
    )
    assert not check(text, [x])[:, 1].any()


WIDEN = "%v = arith.extsi %a : i16 to i32\n"
TRUNCATE = "\n%r = arith.trunci %s : i32 to i8"


def test_a_function_that_wraps_around_between_its_ends_stays_literal():
    # It runs from -300 to 300, which are -44 and 44 as bytes.
    assert check_elementwise([SHORTS], "i8", f"{WIDEN} %s = {scale('%v', f'{300 << 22}:i32', 37)}{TRUNCATE}").max() > 44


def test_a_function_that_falls_is_not_fitted(monkeypatch):
    monkeypatch.setattr(simplify, "fit_bits_scale", lambda _: pytest.fail("the fits take a function that rises"))
    check_elementwise([SHORTS], "i8", f"{WIDEN} %s = {scale('%v', '-1234567890:i32', 36)} {to_byte('%s')}")


def test_a_step_that_a_tie_moves_is_found():
    body = """%f = arith.sitofp %v : i32 to f32
      %scaled = arith.mulf %f, 0.015625:f32 : f32
      %whole = math.roundeven %scaled : f32
      %s = arith.fptosi %whole : f32 to i32"""
    assert check_elementwise([SHORTS], "i8", WIDEN + body + to_byte("%s", 0, 1)).argmax() == 2**15 + 33


@pytest.mark.parametrize("scales", [(0.04, 0.066, 0.052), (0.09, 0.03, 0.08)], ids=str)
def test_a_linear_sum_that_fits_only_the_tightest_cases_is_not_used(scales):
    lhs, rhs, output = (Tensor((256, 256), np.int8, scale) for scale in scales)
    graph = Graph([lhs, rhs])
    model = graph.serialize([graph.add("ADD", [lhs, rhs], output, fused_activation_function="NONE")])
    check(model, [np.ascontiguousarray(grid, np.int8) for grid in np.mgrid[-128:128, -128:128]])


REQUANTIZE = f"{WIDEN} %s = {scale('%v', '1234567890:i32', 38)}"


def test_floats_that_share_a_kernel_with_a_requantization_round_to_nearest():
    real = "%f = arith.sitofp %byte : i8 to f32 \n %r = arith.mulf %f, 0.1:f32 : f32"
    check_elementwise([SHORTS], "f32", REQUANTIZE + to_byte("%s", name="byte") + real)


def test_no_kernel_rounds_down_where_floats_are_computed_between_kernels():
    inputs, result = [SHORTS, np.array(3, np.float32)], "tensor<65536xi8>"
    body = mapped("y0", result, REQUANTIZE + to_byte("%s"), x0=type_of(SHORTS))
    body += """%f = tensor.extract %x1[] : tensor<f32>
      %g = arith.mulf %f, 0.1:f32 : f32
      %y1 = tensor.from_elements %g : tensor<f32>"""
    text = function(inputs, [result, "tensor<f32>"], body)
    assert any("tosa.apply_scale" in op_names(kernel) for kernel in lowered_kernels(text, CPUS[0]))
    check(text, inputs)


@pytest.mark.parametrize(
    "body",
    [
        "%s = arith.extsi %a : i16 to i32",
        f"%v = arith.extui %a : i16 to i32 \n %s = {scale('%v', f'{2**30}:i32', 39)}",
        "%v = arith.extui %a : i16 to i32 \n %s = arith.shrsi %v, 8:i32 : i32",
        f"{WIDEN} %mask = arith.shrsi %v, 8:i32 : i32 \n %s = arith.andi %v, %mask : i32",
        f"""{WIDEN} %top = arith.shrsi %v, 2:i32 : i32
        %other = arith.extsi %b : i8 to i32
        %s = arith.divsi %top, %other : i32""",
    ],
    ids=["wide", "rounds up to 128", "unsigned", "negative mask", "small divisor"],
)
def test_a_value_that_may_not_fit_a_byte_is_really_narrowed(body):
    body += "\n %byte = arith.trunci %s : i32 to i8 \n %r = arith.extsi %byte : i8 to i32"
    assert check_elementwise([SHORTS, np.ones(2**16, np.int8)], "i32", body).min() == -128


def test_a_divisor_that_may_wrap_around_to_zero_keeps_its_guard():
    body = """%v = arith.extui %a : i16 to i32
      %next = arith.addi %v, 1:i32 : i32
      %bottom = arith.muli %next, 65536:i32 : i32
      %r = arith.divsi 1000000:i32, %bottom : i32"""
    assert check_elementwise([SHORTS], "i32", body)[2**15 - 1] == 0


def test_a_scale_whose_product_needs_all_64_bits():
    inputs = [np.full(64, LEAST, np.int32)] * 2
    assert (check_elementwise(inputs, "i32", f"%r = {scale('%a', '%b', 40, 'SINGLE_ROUND')}") == 2**22).all()


def test_limits_beyond_16_bits_are_not_applied_by_packing():
    body = f"%v = arith.shrsi %a, 8:i32 : i32 \n %s = arith.subi %v, 40000:i32 : i32 {to_byte('%s')}"
    assert len(np.unique(check_elementwise([np.arange(2**16, dtype=np.int32) << 8], "i8", body))) == 256


def table(size):
    return f"%table = arith.constant dense<{(np.arange(size) * 37 % 101).tolist()}> : tensor<{size}xi8>\n"


def look_up(size, name="r"):
    return f"\n %{name} = tensor.extract %table[%i] : tensor<{size}xi8>"


def test_a_signed_index_into_a_table_of_256_is_checked():
    x = np.zeros(256, np.int8)
    text = elementwise([x], "i8", f"%i = arith.index_cast %a : i8 to index {look_up(256)}", table(256))
    model = qfuse.compile(text.encode())
    assert (model(x + 1) == 37).all()
    with pytest.raises(qfuse.Error, match="out of range"):
        model(x - 1)


def test_a_counter_that_runs_past_its_table_is_checked():
    inputs = [np.zeros(64, np.int8), np.zeros(60, np.int8)]
    body = "%i = linalg.index 0 : index \n %b = tensor.extract %x1[%i] : tensor<60xi8> \n %r = arith.addi %a, %b : i8"
    text = function(inputs, ["tensor<64xi8>"], mapped("y0", "tensor<64xi8>", body, x0="tensor<64xi8>"))
    with pytest.raises(qfuse.Error, match="out of range"):
        qfuse.compile(text.encode())(*inputs)


@pytest.mark.parametrize(
    "body",
    [
        f"%v = arith.subi %a, 1000:i32 : i32 \n %i = arith.index_cast %v : i32 to index {look_up(200)}",
        """%index = linalg.index 3 : index
        %channel = arith.index_cast %index : index to i64
        %left = arith.subi 5:i64, %channel : i64
        %wide = arith.extsi %a : i32 to i64
        %quotient = arith.divsi %wide, %left : i64
        %r = arith.trunci %quotient : i64 to i8""",
    ],
    ids=["index", "divisor"],
)
def test_channels_past_the_last_are_not_computed_where_that_could_fail(body):
    x = np.random.default_rng(0).integers(0, 2, (1, 4, 4, 5)).astype(np.int8)
    sums, bytes, zero = "tensor<1x4x4x5xi32>", type_of(x), "tensor<1xi8>"
    window = "acc_type = i32, dilation = array<i64: 1, 1>, stride = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>"
    layers = f"""{table(200)} %w = arith.constant dense<3> : tensor<5x3x3x5xi8>
      %taps = arith.constant dense<3> : tensor<3x3x5x1xi8>
      %bias = arith.constant dense<[1000, 1001, 1002, 1003, 1004]> : tensor<5xi32>
      %z = arith.constant dense<0> : {zero}
      %sums = tosa.conv2d %x0, %w, %bias, %z, %z {{{window}}}
        : ({bytes}, tensor<5x3x3x5xi8>, tensor<5xi32>, {zero}, {zero}) -> {sums}
      {mapped("q", bytes, body, sums=sums)}
      %y0 = tosa.depthwise_conv2d %q, %taps, %bias, %z, %z {{{window}}}
        : ({bytes}, tensor<3x3x5x1xi8>, tensor<5xi32>, {zero}, {zero}) -> {sums}"""
    check(function([x], [sums], layers), [x])


def product(name, x, weights, body, source="%x0", total="i32"):
    """Rows times columns. The body reads %a, %b and %sum, and gives %r. Weights are a constant, or else %x1."""
    rows, (columns, _) = len(x), weights.shape
    result, (lhs, rhs) = f"tensor<{rows}x{columns}x{total}>", (TYPES[each.dtype.name] for each in (x, weights))
    values = weights.flat[0] if np.ptp(weights) == 0 else weights.tolist()
    return f"""%w = arith.constant dense<{values}> : {type_of(weights)}
      %start = arith.constant dense<{"0.0" if total == "f32" else 0}> : {result}
      %{name} = linalg.generic {{iterator_types = ["parallel", "parallel", "reduction"], indexing_maps = [
          affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (n, k)>, affine_map<(m, n, k) -> (m, n)>]}}
          ins({source}, %w : {type_of(x)}, {type_of(weights)}) outs(%start : {result}) {{
      ^bb0(%a: {lhs}, %b: {rhs}, %sum: {total}):
        {body}
        linalg.yield %r : {total}
      }} -> {result}
      """


def products(lhs="i8", rhs="i8", change="%u = arith.addi %wide, 0:i32 : i32", combiner="addi"):
    return f"""%wide = arith.extsi %a : {lhs} to i32
      {change}
      %v = arith.extsi %b : {rhs} to i32
      %p = arith.muli %u, %v : i32
      %r = arith.{combiner} %sum, %p : i32"""


ROWS, WEIGHTS = (np.random.default_rng(n).integers(-128, 128, (n, 24)).astype(np.int8) for n in (9, 32))
SUMS = "tensor<9x32xi32>"


@pytest.mark.parametrize(
    ("combiner", "after"),
    [
        ("addi", "%moved = arith.addi %a, 5:i32 : i32 \n %r = arith.xori %moved, %a : i32"),
        (
            "addi",
            "%half = arith.shrsi %a, 1:i32 : i32 \n %m = arith.addi %a, 5:i32 : i32 \n %r = arith.xori %half, %m : i32",
        ),
        ("maxsi", "%r = arith.addi %a, 5:i32 : i32"),
    ],
    ids=["read again after", "read before", "maximum"],
)
def test_an_offset_becomes_a_bias_only_of_a_sum_that_nothing_else_reads(combiner, after):
    row, sums = ROWS[:1], "tensor<1x32xi32>"
    body = product("sums", row, WEIGHTS, products(combiner=combiner)) + mapped("y0", sums, after, sums=sums)
    check(function([row], [sums], body), [row])


def test_a_sum_that_may_wrap_around_can_be_anything():
    # The ends of its range, wrapped around, would be only -262,144 and 131,064.
    x, weights, result = ROWS[:, :8].astype(np.int16), np.full((32, 8), 16385, np.int16), "tensor<9x32xi8>"
    body = product("sums", x, weights, products("i16", "i16"))
    body += mapped("y0", result, f"%s = {scale('%a', f'{2**30}:i32', 43)} {to_byte('%s')}", sums=SUMS)
    assert np.abs(check(function([x], [result], body), [x]).astype(int)).max() > 100


def test_a_16x8_layer_sums_in_64_bits_if_it_must():
    graph = Graph([Tensor((1, 600), np.int16, 1.0)])
    operands = [*graph.inputs, constant(np.full((2, 600), 127), np.int8, scale=1.0), constant([0, 0], np.int64)]
    model = graph.serialize([graph.add("FULLY_CONNECTED", operands, Tensor((1, 2), np.int16, 2.0**18))])
    assert (check(model, [np.full((1, 600), 32767, np.int16)]) == round(600 * 127 * 32767 / 2**18)).all()


@pytest.mark.parametrize(
    ("x", "weight", "widen"),
    [
        (np.int8(-128), np.int32(40000), "%u = arith.extsi %a : i8 to i64"),
        (np.int16(-(2**15)), np.int16(-(2**15)), "%u = arith.extsi %a : i16 to i64"),
        (np.int16(-1), np.int16(3000), "%u = arith.extui %a : i16 to i64"),
        (np.int16(-(2**15)), np.int16(2500), "%s = arith.extsi %a : i16 to i64 \n %u = arith.subi %s, 30000:i64 : i64"),
    ],
    ids=["wide weights", "too many stretches", "unsigned", "zero point"],
)
def test_a_sum_in_64_bits_is_split_only_into_sums_that_32_can_hold(x, weight, widen):
    x, weights = np.full((2, 24), x), np.full((4, 24), weight)
    body = f"""{widen}
      %v = arith.extsi %b : {TYPES[weight.dtype.name]} to i64
      %p = arith.muli %u, %v : i64
      %r = arith.addi %sum, %p : i64"""
    assert check(function([x], ["tensor<2x4xi64>"], product("y0", x, weights, body, total="i64")), [x]).all()


def test_a_sum_in_64_bits_of_variable_weights_stays_whole():
    inputs = [np.full((2, 24), -(2**15), np.int16)] * 2
    body = product("y0", *inputs, products("i16", "i16").replace("i32", "i64"), total="i64")
    text = function(inputs, ["tensor<2x2xi64>"], body.replace("ins(%x0, %w", "ins(%x0, %x1"))
    assert (check(text, inputs) == 24 * 2**30).all()


def check_integer_form(cpu, multiplier, shift, most, zero_point=0):
    """On both sides of each step, and at the ends of a range."""
    edges = np.rint((np.arange(-256, 257) - 0.5) * 2.0**shift / multiplier).astype(int)
    inputs = [np.append(np.add.outer(edges, np.arange(-2, 2)), [-most, most]).astype(np.int32)]
    body = f"""%floor = arith.maxsi %a, {-most}:i32 : i32
      %v = arith.minsi %floor, {most}:i32 : i32
      %scaled = {scale("%v", f"{multiplier}:i32", shift, "SINGLE_ROUND")}
      %s = arith.addi %scaled, {zero_point}:i32 : i32 {to_byte("%s")}"""
    run_everywhere(elementwise(inputs, "i8", body), inputs, cpus=(cpu,))


def test_an_integer_form_whose_input_wraps_around_is_not_used():
    check_integer_form("cortex-m4", 1200595193, 32, 2**31 - 1)


def test_an_integer_form_whose_sum_wraps_around_is_not_used():
    check_integer_form("cortex-a76", 2**31 - 2**13, 45, 2**31 - 2**19, zero_point=127)


def test_an_integer_form_that_misses_a_step_is_not_used(monkeypatch):
    monkeypatch.setattr(integer_forms, "first_hit", lambda *_: 0)
    check_integer_form("cortex-m4", 1200595193, 32, 2**20)


def test_a_factor_that_is_limited_is_not_read_as_it_is_stored():
    body = product("y0", ROWS, WEIGHTS, products(change="%u = arith.maxsi %wide, 0:i32 : i32"))
    check(function([ROWS], [SUMS], body), [ROWS])


def test_a_second_reader_of_a_factor_keeps_its_limit():
    rows, wide = type_of(ROWS), "tensor<9x24xi32>"
    body = mapped("flipped", rows, "%r = arith.xori %a, 85:i8 : i8", x0=rows)
    body += product("y0", ROWS, WEIGHTS, products(), source="%flipped")
    body += mapped("y1", wide, "%v = arith.extsi %a : i8 to i32 \n %r = arith.maxsi %v, 0:i32 : i32", flipped=rows)
    check(function([ROWS], [SUMS, wide], body), [ROWS])


def test_activations_of_16_bits_do_not_go_to_a_product_of_bytes():
    x = ROWS.astype(np.int16) * 200
    check(function([x], [SUMS], product("y0", x, WEIGHTS, products("i16"))), [x])


def test_variables_that_outgrow_16_bits_with_their_zero_point():
    inputs = [ROWS.astype(np.int16) * 256, WEIGHTS.astype(np.int16)]
    body = product("y0", *inputs, products("i16", "i16", "%u = arith.subi %wide, 30000:i32 : i32"))
    check(function(inputs, [SUMS], body.replace("ins(%x0, %w", "ins(%x0, %x1")), inputs)


def test_many_weights_are_stored_as_bytes_only_if_they_fit():
    x, weights = np.ones((2, 400), np.int8), np.full((256, 400), 200, np.int16)
    assert (
        check(function([x], ["tensor<2x256xi32>"], product("y0", x, weights, products(rhs="i16"))), [x]) == 80000
    ).all()


def test_a_float_input_with_weights_of_zero_still_spreads_nan():
    x, weights = np.float32([[1, np.nan, 2, 3]] * 2), np.float32([[1, 0, 2, 3]] * 16)
    body = product("y0", x, weights, "%p = arith.mulf %a, %b : f32 \n %r = arith.addf %sum, %p : f32", total="f32")
    assert np.isnan(check(function([x], ["tensor<2x16xf32>"], body), [x])).all()


def test_winograd_takes_a_smaller_tile_where_weights_would_not_fit_16_bits():
    graph = Graph([Tensor((1, 16, 12, 32), np.uint8, 1.0, 128)])
    operands = [*graph.inputs, constant(np.full((32, 3, 3, 32), 255), np.uint8, scale=0.01)]
    operands.append(constant([0] * 32, np.int32, scale=0.01))
    options = dict(padding="SAME", stride_h=1, stride_w=1, dilation_h_factor=1, dilation_w_factor=1)
    model = graph.serialize([graph.add("CONV_2D", operands, Tensor((1, 16, 12, 32), np.uint8, 64.0, 128), **options)])
    image = np.random.default_rng(0).integers(0, 256, (1, 16, 12, 32)).astype(np.uint8)
    assert len(np.unique(check(model, [image]))) > 20
