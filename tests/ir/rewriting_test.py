"""The builder, the greedy driver, dialect conversion and the pass manager."""

import pytest

from qfuse import ir
from qfuse.dialects.arith import ops_gen as arith
from qfuse.dialects.builtin import ops_gen as builtin
from qfuse.transforms.common import signatures
from qfuse.transforms.common.passes_gen import Inline
from tests.support.op_samples import read

CHAIN = """func.func @f(%x: i8) -> i8 {
  %0 = arith.addi %x, %x : i8
  %1 = arith.subi %0, %x : i8
  return %1 : i8
}"""


def body(module):
    return module.regions[0].block.first.body.block


def names(module):
    return [op.name.partition(".")[2] for op in body(module)]


def renaming(*pairs):
    patterns = ir.Patterns()
    for old, new in pairs:
        patterns.on(old)(lambda op, rewriter, new=new: rewriter.value(new(*map(rewriter.converted, op.operands))))
    return patterns


def test_builders_insert_in_order_with_their_location_and_keep_uses():
    module = read(CHAIN)
    add, subtract, _ = body(module)
    builder = ir.Builder.after(add)
    product = builder.value(arith.MuliOp(add.result, add.result))
    subtract.set_operand(0, builder.value(arith.XoriOp(product, product)))
    assert names(module) == ["addi", "muli", "xori", "subi", "return"]
    assert (add.result.users, product.owner.location, product.type) == ([product.owner], add.location, ir.I8)
    ir.verify(module)


def test_declared_attributes_are_python_values_and_defaults_are_not_stored():
    add = body(read(CHAIN)).first
    add.overflowFlags = "nsw"
    assert str(add.attributes["overflowFlags"]) == "#arith.overflow<nsw>"
    add.overflowFlags = "none"
    assert (add.attributes, add.overflowFlags) == ({}, "none")


def test_greedy_rewriting_revisits_what_it_creates_and_erases_what_dies():
    patterns = renaming((arith.SubiOp, arith.MuliOp))
    patterns.on(arith.MuliOp)(lambda op, rewriter: op.rhs)
    module = read(CHAIN)
    ir.rewrite_greedily(module, patterns)
    assert names(module) == ["return"]


def test_patterns_that_undo_each_other_end_in_an_error():
    with pytest.raises(ir.Error, match="does not converge"):
        ir.rewrite_greedily(read(CHAIN), renaming((arith.AddiOp, arith.MuliOp), (arith.MuliOp, arith.AddiOp)))


def test_only_ops_without_effects_are_dead():
    module = read(
        """func.func @f(%c: i1, %m: memref<i1>) {
      scf.if %c { memref.store %c, %m[] : memref<i1> }
      scf.if %c { %0 = arith.addi %c, %c : i1 }
      linalg.fill ins(%c : i1) outs(%m : memref<i1>)
      "t.unknown"() : () -> ()
      return
    }""",
        allow_unregistered=True,
    )
    ir.erase_dead_ops(module)
    assert names(module) == ["if", "fill", "unknown", "return"]


def test_conversion_goes_through_illegal_steps():
    module, target = read(CHAIN), ir.ConversionTarget(illegal={"arith"}, legal={"arith.xori", "arith.subi"})
    ir.convert(module, target, renaming((arith.AddiOp, arith.MuliOp), (arith.MuliOp, arith.XoriOp)))
    assert names(module) == ["xori", "subi", "return"]


@pytest.mark.parametrize("patterns", [ir.Patterns(), renaming((arith.AddiOp, arith.AddiOp))], ids=["none", "endless"])
def test_conversion_names_all_that_is_left(patterns):
    with pytest.raises(ir.Error, match=r"2:8: failed to legalize operation 'arith\.addi', 'arith\.subi'"):
        ir.convert(read(CHAIN), ir.ConversionTarget(illegal={"arith"}), patterns)


def widen(module, illegal, *materialize):
    types = ir.TypeConverter(lambda type: ir.I16 if type == ir.I8 else type, *materialize)
    patterns = ir.Patterns(signatures.PATTERNS, renaming((arith.AddiOp, arith.MuliOp), (arith.SubiOp, arith.XoriOp)))
    target = ir.ConversionTarget(illegal, illegal_if=lambda op: signatures.needs_conversion(op, types))
    ir.convert(module, target, patterns, types)
    ir.verify(module)
    return names(module)


def test_a_type_conversion_leaves_casts_only_around_ops_that_stay():
    def cast(builder, value, type):
        return builder.value(builtin.UnrealizedConversionCastOp([value], [type]))

    assert widen(read(CHAIN), {"arith.addi", "arith.subi"}) == ["muli", "xori", "return"]
    assert widen(read(CHAIN), {"arith.addi"}, cast).count("unrealized_conversion_cast") == 3
    with pytest.raises(ir.Error, match="failed to convert a value"):
        widen(read(CHAIN), {"arith.addi"})


def function_pass(run):
    return type("Test", (ir.Pass,), dict(FLAG="test", ANCHOR="func.func", OPTIONS=(), run=staticmethod(run)))()


FUNCTIONS = "func.func @a() { return }\nfunc.func private @declared()\nmodule { func.func @b() { return } }"


def test_a_pass_sees_each_function_with_a_body_and_then_observers_see_the_module():
    seen = []
    ir.PassManager([function_pass(seen.append)], observers=[lambda _, root: seen.append(root)]).run(read(FUNCTIONS))
    assert [op.sym_name for op in seen] == ["a", "b", None]


def test_errors_in_several_functions_are_reported_together():
    def refuse(function):
        raise function.error("is refused")

    with pytest.raises(ir.Error, match=r"1:1: .* is refused\n.*3:10: .* is refused"):
        ir.PassManager([function_pass(refuse)]).run(read(FUNCTIONS))


def test_a_pass_that_breaks_the_ir_is_caught_unless_verifying_is_off():
    breaking = function_pass(lambda function: function.body.block.last.erase())
    ir.PassManager([breaking], verify_each=False).run(read(FUNCTIONS))
    with pytest.raises(ir.InternalError, match=r"left invalid IR: .*expect at least a terminator"):
        ir.PassManager([breaking]).run(read(FUNCTIONS))


@pytest.mark.parametrize("calls", ["{0} {0}", "scf.if %c {{ scf.if %c {{ {0} }} }}"], ids=["size", "depth"])
def test_inlining_without_bounds_is_refused_before_it_starts(calls):
    steps = (
        f"func.func @f{n}(%c: i1) {{ {calls.format(f'func.call @f{n + 1}(%c) : (i1) -> ()')} return }}\n"
        for n in range(120)
    )
    with pytest.raises(ir.Error, match="if its calls were inlined"):
        Inline().run(read("".join(steps) + "func.func private @f120(i1)"))
