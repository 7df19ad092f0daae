"""Compiled scalar ops equal the interpreter's on edge values, and never trap."""

import itertools

import numpy as np
import pytest

import qfuse
from qfuse.backends.cpu.runtime.machine import jit_machine
from tests.support.running import CPUS, load, run_compiled, run_everywhere

DTYPES = dict(i1=bool, i8=np.int8, i32=np.int32, i64=np.int64, f32=np.float32, f64=np.float64)


def edge_values(element):
    if element.startswith("f"):
        below_half = np.nextafter(DTYPES[element](0.5), DTYPES[element](0))
        magnitudes = [0, 1e-40, below_half, 0.5, 1.5, 2.5, 2**23 - 0.5, 2**23 + 1, 2**52 + 1, 1e30, np.inf]
        return np.array([*magnitudes, *np.negative(magnitudes), np.nan], DTYPES[element])
    limits = np.iinfo(DTYPES[element])
    return np.array(
        [limits.min, limits.min + 1, -7, -1, 0, 1, 2, 7, limits.bits - 1, limits.bits, limits.max], limits.dtype
    )


def check(ops, element, arity, result=None):
    inputs = [np.array(column) for column in zip(*itertools.product(edge_values(element), repeat=arity), strict=True)]
    source, out = (f"tensor<{len(inputs[0])}x{each}>" for each in (element, result or element))
    names, elements = ", ".join(["%a", "%b"][:arity]), ", ".join(f"%{name}: {element}" for name in "xy"[:arity])
    maps = "".join(
        f"""%r{index} = linalg.map ins({names} : {", ".join([source] * arity)}) outs(%e : {out})
            ({elements}, %old: {result or element}) {{
          %z = {op} {", ".join(["%x", "%y"][:arity])} : {element}
          linalg.yield %z : {result or element}
        }}
        """
        for index, op in enumerate(ops)
    )
    arguments, outs = ", ".join(f"%{name}: {source}" for name in "ab"[:arity]), ", ".join([out] * len(ops))
    results = ", ".join(f"%r{index}" for index in range(len(ops)))
    text = (
        f"func.func @main({arguments}) -> ({outs}) {{ %e = tensor.empty() : {out}\n{maps} return {results} : {outs} }}"
    )
    return run_everywhere(text, inputs, cpus=(CPUS[0], CPUS[-1]), tolerance=0)


@pytest.mark.parametrize("element", ["i8", "i32", "i64"])
def test_integer_arithmetic(element):
    names = "addi subi muli divsi divui remsi remui shli shrsi shrui maxsi minsi maxui minui andi ori xori"
    check([f"arith.{name}" for name in names.split()], element, 2)
    check(["math.absi", "math.ctlz"], element, 1)


def test_comparisons():
    check([f"arith.cmpi {name}," for name in ("eq", "ne", "slt", "sge", "ult", "ugt")], "i8", 2, "i1")
    check([f"arith.cmpf {name}," for name in ("oeq", "one", "olt", "uge", "une", "ord", "uno")], "f32", 2, "i1")


@pytest.mark.parametrize("element", ["f32", "f64"])
def test_float_arithmetic_and_rounding(element):
    check([f"arith.{name}" for name in ("addf", "mulf", "divf", "maximumf", "minnumf")], element, 2)
    check([f"math.{name}" for name in ("round", "roundeven", "floor", "ceil", "sqrt", "absf")], element, 1)


LOOKUP = b"""func.func @main(%table: tensor<5xi16>, %indices: tensor<19xi32>) -> tensor<19xi16> {
  %e = tensor.empty() : tensor<19xi16>
  %y = linalg.map ins(%indices : tensor<19xi32>) outs(%e : tensor<19xi16>) (%i: i32, %old: i16) {
    %index = arith.index_cast %i : i32 to index
    %entry = tensor.extract %table[%index] : tensor<5xi16>
    linalg.yield %entry : i16
  }
  return %y : tensor<19xi16>
}"""


@pytest.mark.parametrize("bad", [-1, 5, 2**31 - 1])
def test_an_index_out_of_range_fails_only_its_own_call(bad):
    model, table, indices = qfuse.compile(LOOKUP), np.arange(5, dtype=np.int16) * 7, np.arange(19, dtype=np.int32) % 5
    with pytest.raises(qfuse.Error, match="out of range"):
        model(table, np.append(indices[1:], np.int32(bad)))
    np.testing.assert_array_equal(model(table, indices), table[indices])


def conversion(op, count, source, result):
    before, after = f"tensor<{count}x{source}>", f"tensor<{count}x{result}>"
    return f"""func.func @main(%a: {before}) -> {after} {{
      %e = tensor.empty() : {after}
      %r = linalg.map ins(%a : {before}) outs(%e : {after}) (%x: {source}, %old: {result}) {{
        %y = arith.{op} %x : {source} to {result}
        linalg.yield %y : {result}
      }}
      return %r : {after}
    }}""".encode()


@pytest.mark.parametrize("cpu", [CPUS[0], CPUS[-1]])
@pytest.mark.parametrize("wide", ["f32", "f64"])
def test_f16_converts_exactly_with_or_without_an_instruction(cpu, wide):
    def check_conversion(op, values, source, result, dtype):
        actual = qfuse.compile(conversion(op, len(values), source, result), target_cpu=cpu)(values)
        with np.errstate(all="ignore"):
            np.testing.assert_array_equal(actual, values.astype(dtype))
        np.testing.assert_array_equal(np.signbit(actual), np.signbit(values))
        return actual

    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    exact = check_conversion("extf", halves, "f16", wide, DTYPES[wide])
    ladder = np.append(np.unique(exact[np.isfinite(exact)]), DTYPES[wide](2**16))
    ties = (ladder[1:] + ladder[:-1]) / 2
    values = np.concatenate([exact, ties, np.nextafter(ties, 0), np.nextafter(ties, 2 * ties), edge_values(wide)])
    check_conversion("truncf", values, wide, "f16", np.float16)


def test_bf16_is_refused():
    with pytest.raises(qfuse.Error, match=r"bf16.* cannot be compiled"):
        qfuse.compile(conversion("truncf", 4, "f32", "bf16"))


def test_a_division_by_a_counter_is_not_done_for_channels_past_the_last():
    sums, bytes = "tensor<1x4x4x5xi32>", "tensor<1x4x4x5xi8>"
    window = "acc_type = i32, dilation = array<i64: 1, 1>, stride = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>"
    text = f"""func.func @main(%x: {bytes}) -> {sums} {{
      %w = arith.constant dense<3> : tensor<5x3x3x5xi8>
      %taps = arith.constant dense<3> : tensor<3x3x5x1xi8>
      %b = arith.constant dense<1> : tensor<5xi32>
      %z = arith.constant dense<0> : tensor<1xi8>
      %five = arith.constant 5 : i32
      %c = tosa.conv2d %x, %w, %b, %z, %z {{{window}}}
        : ({bytes}, tensor<5x3x3x5xi8>, tensor<5xi32>, tensor<1xi8>, tensor<1xi8>) -> {sums}
      %e = tensor.empty() : {bytes}
      %q = linalg.map ins(%c : {sums}) outs(%e : {bytes}) (%sum: i32, %old: i8) {{
        %index = linalg.index 3 : index
        %channel = arith.index_cast %index : index to i32
        %left = arith.subi %five, %channel : i32
        %quotient = arith.divsi %sum, %left : i32
        %byte = arith.trunci %quotient : i32 to i8
        linalg.yield %byte : i8
      }}
      %y = tosa.depthwise_conv2d %q, %taps, %b, %z, %z {{{window}}}
        : ({bytes}, tensor<3x3x5x1xi8>, tensor<5xi32>, tensor<1xi8>, tensor<1xi8>) -> {sums}
      return %y : {sums}
    }}"""
    run_everywhere(text, [np.arange(80, dtype=np.int8).reshape(1, 4, 4, 5)])


@pytest.mark.parametrize(("combiner", "extreme"), [("maximumf", np.max), ("minimumf", np.min)])
@pytest.mark.parametrize("length", [4, 39])
def test_the_extreme_of_a_row_heeds_nan_and_the_sign_of_zero(combiner, extreme, length):
    values = [*edge_values("f32"), -np.float32(np.nan)]
    pairs = np.float32(list(itertools.product(values, repeat=2)))
    rows, places = np.repeat(pairs[:, :1], length, axis=1), np.arange(len(pairs))
    rows[places, places % length] = pairs[:, 1]
    source, out = f"tensor<{len(rows)}x{length}xf32>", f"tensor<{len(rows)}xf32>"
    text = f"""func.func @main(%rows: {source}, %start: {out}) -> {out} {{
      %0 = linalg.reduce ins(%rows : {source}) outs(%start : {out}) dimensions = [1] (%x: f32, %y: f32) {{
        %z = arith.{combiner} %x, %y : f32
        linalg.yield %z : f32
      }}
      return %0 : {out}
    }}"""
    inputs, numbers = [rows, pairs[:, 0].copy()], ~np.isnan(pairs).any(1)
    negative = (np.all if extreme is np.max else np.any)(np.signbit(pairs), axis=1)
    for cpu in CPUS:
        (actual,) = run_compiled(load(text), inputs, jit_machine(cpu))
        np.testing.assert_array_equal(actual, extreme(pairs, axis=1))
        np.testing.assert_array_equal(np.signbit(actual)[numbers], negative[numbers])


@pytest.mark.parametrize(("element", "count"), [("i64", 18), ("f64", 34)])
def test_a_select_keeps_the_last_of_two_wide_lanes(element, count):
    type, x = f"tensor<{count}x{element}>", np.arange(1, count + 1, dtype=DTYPES[element])
    text = f"""func.func @main(%mask: tensor<{count}xi1>, %x: {type}) -> {type} {{
      %zeros = arith.constant dense<{DTYPES[element](0)}> : {type}
      %y = arith.select %mask, %zeros, %x : tensor<{count}xi1>, {type}
      return %y : {type}
    }}"""
    np.testing.assert_array_equal(qfuse.compile(text.encode())(x == 3, x), np.where(x == 3, 0, x))
