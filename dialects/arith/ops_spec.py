from qfuse.tools.tblgen.ops import (
    AnyAttr,
    AnyType,
    BoolLike,
    Commutative,
    Constant,
    Dialect,
    Elementwise,
    Enum,
    Flags,
    Like,
    Op,
    Pure,
    SameAs,
)
from qfuse.tools.tblgen.records import Trait, TypeSet
from qfuse.tools.tblgen.source import Module

checks, syntax = Module("qfuse.dialects.arith.checks"), Module("qfuse.dialects.arith.syntax")
Integer, Fixed, Float = Like("signless", "index"), Like("signless"), Like("float")
OVERFLOW = dict(overflowFlags=Flags("#arith.overflow"))
FAST_MATH = dict(fastmath=Flags("#arith.fastmath"))
OVERFLOW_SYNTAX, FAST_MATH_SYNTAX = "(`overflow` $overflowFlags^)?", "(`fastmath` $fastmath^)?"


def binary(mnemonic: str, summary: str, types: TypeSet, *traits: Trait, overflow: bool = False) -> Op:
    flags = FAST_MATH_SYNTAX if types is Float else OVERFLOW_SYNTAX if overflow else ""
    return Op(
        mnemonic,
        summary,
        operands=dict(lhs=types, rhs=SameAs("lhs")),
        results=dict(result=SameAs("lhs")),
        attrs=FAST_MATH if types is Float else OVERFLOW if overflow else {},
        traits=[Pure, Elementwise, *traits],
        syntax=f"$lhs `,` $rhs {flags} attr-dict `:` type($lhs)",
    )


def float_unary(mnemonic: str, summary: str) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=dict(operand=Float),
        results=dict(result=SameAs("operand")),
        attrs=FAST_MATH,
        traits=[Pure, Elementwise],
        syntax=f"$operand {FAST_MATH_SYNTAX} attr-dict `:` type($operand)",
    )


def cast(mnemonic: str, summary: str, source: TypeSet, target: TypeSet) -> Op:
    floats, overflow = source is target is Float, mnemonic == "trunci"
    flags = FAST_MATH_SYNTAX if floats else OVERFLOW_SYNTAX if overflow else ""
    return Op(
        mnemonic,
        summary,
        operands=dict(operand=source),
        results=dict(result=target),
        attrs=FAST_MATH if floats else OVERFLOW if overflow else {},
        traits=[Pure, Elementwise],
        syntax=f"$operand {flags} attr-dict `:` type($operand) `to` type($result)",
        verify=checks.verify_cast,
    )


def comparison(mnemonic: str, summary: str, types: TypeSet, predicates: str) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=dict(lhs=types, rhs=SameAs("lhs")),
        results=dict(result=BoolLike("lhs")),
        attrs=dict(predicate=Enum(*predicates.split(), spelling="i64")) | (FAST_MATH if types is Float else {}),
        traits=[Pure, Elementwise],
        syntax=f"$predicate `,` $lhs `,` $rhs {FAST_MATH_SYNTAX if types is Float else ''} attr-dict `:` type($lhs)",
    )


def extended_product(mnemonic: str, summary: str) -> Op:
    return Op(
        mnemonic,
        summary,
        operands=dict(lhs=Integer, rhs=SameAs("lhs")),
        results=dict(low=SameAs("lhs"), high=SameAs("lhs")),
        traits=[Pure, Elementwise, Commutative],
        syntax="$lhs `,` $rhs attr-dict `:` type($lhs)",
    )


SPEC = Dialect(
    "arith",
    "Arithmetic on scalars, and element by element on vectors and tensors. Integers wrap around.",
    "qfuse.dialects.arith.ops_gen",
    [
        Op(
            "constant",
            "A number or a constant tensor.",
            attrs=dict(value=AnyAttr),
            results=dict(result=SameAs("value")),
            traits=[Pure, Constant],
            syntax="attr-dict $value",
            verify=checks.verify_constant,
            result_name=syntax.constant_name,
        ),
        binary("addi", "Add.", Integer, Commutative, overflow=True),
        binary("subi", "Subtract.", Integer, overflow=True),
        binary("muli", "Multiply.", Integer, Commutative, overflow=True),
        binary("divsi", "Divide as signed, toward zero.", Integer),
        binary("divui", "Divide as unsigned.", Integer),
        binary("floordivsi", "Divide as signed, rounding down.", Integer),
        binary("ceildivsi", "Divide as signed, rounding up.", Integer),
        binary("ceildivui", "Divide as unsigned, rounding up.", Integer),
        extended_product("mulsi_extended", "Both halves of the signed product."),
        extended_product("mului_extended", "Both halves of the unsigned product."),
        binary("remsi", "The remainder of `divsi`.", Integer),
        binary("remui", "The remainder of `divui`.", Integer),
        binary("andi", "Bitwise and.", Integer, Commutative),
        binary("ori", "Bitwise or.", Integer, Commutative),
        binary("xori", "Bitwise exclusive or.", Integer, Commutative),
        binary("shli", "Shift left.", Integer, overflow=True),
        binary("shrsi", "Shift right, keeping the sign.", Integer),
        binary("shrui", "Shift right, filling with zeros.", Integer),
        binary("maxsi", "The signed maximum.", Integer, Commutative),
        binary("minsi", "The signed minimum.", Integer, Commutative),
        binary("maxui", "The unsigned maximum.", Integer, Commutative),
        binary("minui", "The unsigned minimum.", Integer, Commutative),
        binary("addf", "Add.", Float, Commutative),
        binary("subf", "Subtract.", Float),
        binary("mulf", "Multiply.", Float, Commutative),
        binary("divf", "Divide.", Float),
        binary("remf", "The remainder of a division toward zero.", Float),
        binary("maximumf", "The maximum, or NaN if either operand is.", Float, Commutative),
        binary("minimumf", "The minimum, or NaN if either operand is.", Float, Commutative),
        binary("maxnumf", "The maximum of the operands that are not NaN.", Float, Commutative),
        binary("minnumf", "The minimum of the operands that are not NaN.", Float, Commutative),
        float_unary("negf", "Flip the sign."),
        cast("extsi", "Widen, keeping the sign.", Fixed, Fixed),
        cast("extui", "Widen with zeros.", Fixed, Fixed),
        cast("trunci", "Keep the low bits.", Fixed, Fixed),
        cast("extf", "Widen a float.", Float, Float),
        cast("truncf", "Round to a narrower float.", Float, Float),
        cast("sitofp", "The float nearest to a signed integer.", Fixed, Float),
        cast("uitofp", "The float nearest to an unsigned integer.", Fixed, Float),
        cast("fptosi", "Round toward zero to a signed integer, which must hold the result.", Float, Fixed),
        cast("fptoui", "Round toward zero to an unsigned integer, which must hold the result.", Float, Fixed),
        cast("index_cast", "Convert between `index` and a signed integer.", Integer, Integer),
        cast("index_castui", "Convert between `index` and an unsigned integer.", Integer, Integer),
        cast("bitcast", "The same bits as another type.", Like("signless", "float"), Like("signless", "float")),
        comparison("cmpi", "Compare integers.", Integer, "eq ne slt sle sgt sge ult ule ugt uge"),
        comparison(
            "cmpf",
            "Compare floats. With a NaN, `o` predicates fail and `u` predicates hold.",
            Float,
            "false oeq ogt oge olt ole one ord ueq ugt uge ult ule une uno true",
        ),
        Op(
            "select",
            "One of two values.",
            operands=dict(condition=Like("i1"), true_value=AnyType, false_value=SameAs("true_value")),
            results=dict(result=SameAs("true_value")),
            traits=[Pure, Elementwise],
            syntax=(syntax.parse_select, syntax.print_select),
        ),
    ],
)
