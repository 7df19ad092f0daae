"""Specs become working modules and pages, and each mistake in one names its file and line."""

import importlib
import subprocess
import sys
import textwrap

import pytest

from qfuse import ir
from qfuse.dialects.registry import DIALECTS
from qfuse.tools.opt.main import main
from qfuse.tools.tblgen.generate import generate, load
from qfuse.tools.tblgen.source import SpecError
from tests.lit.runner import run_tool
from tests.support.rule_check import ENOUGH_PROGRAMS, check_rule

IMPORTS = """\
from qfuse.tools.tblgen.ops import *
from qfuse.tools.tblgen.passes import *
from qfuse.tools.tblgen.rules import *
from qfuse.tools.tblgen.source import Module
from qfuse.dialects.arith.ops_spec import SPEC as arith
x, y, _ = variables("x y _")
"""
FILES = {
    "toy_ops_spec.py": """
        SPEC = Dialect("toy", "Toys.", "toy_ops_gen", [
            Op("mix", "Mix | blend.",
               operands=dict(lhs=Scalar("i8"), rhs=SameAs("lhs")), results=dict(out=SameAs("lhs")),
               attrs=dict(mode=Optional(Enum("soft", "hard"), "soft")), traits=[Pure, Commutative],
               syntax="$lhs `,` $rhs (`in` $mode^)? attr-dict `:` type($lhs)"),
            Op("flip", "Flip.", operands=dict(input=Scalar("i8")), results=dict(out=SameAs("input")), traits=[Pure],
               syntax="$input attr-dict `:` type($input)"),
            Op("turn", "Turn.", operands=dict(input=AnyType), results=dict(out=SameAs("input")), traits=[Pure],
               attrs=dict(by=I64, way=Optional(Enum("left", "right", "both"), "left")),
               syntax="$input `by` $by (`to` $way^)? attr-dict `:` type($input)"),
            Op("pack", "Pack.", operands=dict(first=Variadic(Index), middle=Maybe(Index), last=Variadic(Index))),
        ])""",
    "toy_rules_spec.py": """
        from toy_ops_spec import SPEC as toy
        code, (op, a, b) = Module("toy_code"), variables("op a b")
        SPEC = Rules("Toy rules.", [
            Rule("cancel", match=toy.mix(toy.flip(x), x, mode="hard"), to=x),
            Rule("twice", match=toy.flip(toy.flip(x)[y]), when=Module("toy_code").has_one_use(y), to=toy.mix(x, x)),
            Rule("merge", match=toy.turn(toy.turn(x, by=a, way=y), by=b, way=y)[op], to=op(input=x, by=code.add(a, b))),
            Rule("whole", match=toy.turn(Typed(x, Like("i8")), by=8, way=OneOf("left", "right")), to=x),
            Rule("nothing", match=arith.subi(x, x), to=0),
            Rule("offsets", match=arith.addi(arith.addi(x, Const(a)), Const(b), type=Like("i8", "i32")),
                 to=arith.addi(x, Const(code.add(a, b)))),
            Rule("round_trip", match=arith.trunci(arith.extsi(x), type=x.type), to=x),
            Rule("sign", match=arith.cmpi(x, -1, predicate="sgt"), to=arith.cmpi(x, 0, predicate="sge")),
        ], constant=arith.constant)""",
    "toy_passes_spec.py": """
        SPEC = Passes("Toy passes.", [
            Pass("toy-simplify", "Simplify.", Module("toy_code").simplify,
                 options={"sizes": Option((), "Some sizes."), "be-loud": Option(False, "Say more.")}),
        ])""",
    "toy_code.py": """
        from qfuse import ir
        def has_one_use(op):
            return len(op.out.uses) == 1
        def add(a, b):
            return a + b
        def rewrite(rewriter: ir.Rewriter, op: ir.Operation, value: ir.Value): ...
        def plain(function): ...
        def simplify(function, sizes, be_loud):
            import toy_rules_gen
            function.attributes["options"] = ir.StringAttr(f"{sizes} {be_loud}")
            ir.rewrite_greedily(function, toy_rules_gen.PATTERNS)""",
}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    """Another project, with a dialect, rules and a pass of its own."""
    folder = tmp_path_factory.mktemp("toy")
    for name, text in FILES.items():
        (folder / name).write_text(IMPORTS + textwrap.dedent(text))
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(folder)
        for spec in folder.glob("*_spec.py"):
            spec.with_name(spec.name.replace("_spec", "_gen")).write_text(generate(spec))
        importlib.invalidate_caches()
        yield folder


def toy_opt(body, flag="-toy-simplify"):
    dialects = [*DIALECTS, ir.LazyDialect("toy", "toy_ops_gen")]
    passes = importlib.import_module("toy_passes_gen").PASSES
    text = f"func.func @f(%a: i8, %b: i8) -> i8 {{\n%flipped = toy.flip %a : i8\n{body}\nreturn %r : i8\n}}"
    status, out, err = run_tool(lambda arguments: main(arguments, dialects, passes), [flag], text)
    assert status == 0, err
    return out


@pytest.mark.parametrize("operands", ["%flipped, %a", "%a, %flipped"])
def test_a_commutative_op_matches_both_ways(project, operands):
    assert "return %arg0" in toy_opt(f"%r = toy.mix {operands} in hard : i8")


@pytest.mark.parametrize("operands", ["%flipped, %b in hard", "%flipped, %a", "%a, %a in hard"])
def test_a_rule_needs_its_variables_attributes_and_ops_to_match(project, operands):
    assert "toy.mix" in toy_opt(f"%r = toy.mix {operands} : i8")


def test_a_rule_builds_its_result_only_when_its_condition_holds(project):
    assert "%0 = toy.mix %arg0, %arg0 : i8" in toy_opt("%r = toy.flip %flipped : i8")
    assert toy_opt("%0 = toy.flip %flipped : i8\n%r = toy.mix %0, %flipped : i8").count("toy.flip") == 2


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (
            "%0 = toy.turn %a by 1 to right : i8 %r = toy.turn %0 by 2 to right {my.note} : i8",
            "%arg0 by 3 to right {my",
        ),
        ("%0 = toy.turn %a by 1 : i8 %r = toy.turn %0 by 2 to right : i8", "toy.turn %0 by 2"),
        ("%r = toy.turn %a by 8 to right : i8", "return %arg0"),
        ("%r = toy.turn %a by 8 to both : i8", "toy.turn"),
        ("%0 = arith.extsi %a : i8 to i16 %1 = toy.turn %0 by 8 : i16 %r = arith.trunci %1 : i16 to i8", "toy.turn"),
        ("%0 = arith.extsi %a : i8 to i16 %r = arith.trunci %0 : i16 to i8", "return %arg0"),
        ("%0 = arith.extsi %a : i8 to i32 %1 = arith.trunci %0 : i32 to i16 %r = arith.trunci %1 : i16 to i8", "i16"),
        ("%r = arith.subi %a, %a : i8", "arith.constant 0 : i8"),
        ("%c = arith.constant 5 : i8 %0 = arith.addi %c, %a : i8 %r = arith.addi %0, %c : i8", "constant 10 : i8"),
        ("%c = arith.constant 5 : i8 %0 = arith.addi %b, %a : i8 %r = arith.addi %0, %c : i8", "addi %arg1, %arg0"),
    ],
)
def test_constraints_decide_and_results_are_computed(project, body, expected):
    assert expected in toy_opt(body)


@pytest.mark.parametrize(("type", "left"), [("tensor<2xi8>", "arith.constant"), ("tensor<?xi8>", "arith.subi")])
def test_a_rule_builds_no_constant_of_unknown_size(project, type, left):
    text = f"func.func @f(%a: {type}) -> {type} {{ %r = arith.subi %a, %a : {type} return %r : {type} }}"
    (function,) = ir.parse(text, DIALECTS).regions[0].block
    ir.rewrite_greedily(function, importlib.import_module("toy_rules_gen").PATTERNS)
    assert [op.name for op in function.body.block] == [left, "func.return"]


def test_rules_are_checked_from_their_spec(project):
    spec = load(project / "toy_rules_spec.py")
    for rule in spec.rules[-4:]:
        assert check_rule(spec, rule) == ENOUGH_PROGRAMS


@pytest.mark.parametrize(
    "wrong",
    [
        "match=arith.subi(0, x), to=x",
        "match=arith.subf(x, x), to=0",
        "match=arith.trunci(arith.extsi(x)), to=x",
        "match=arith.extsi(arith.trunci(x), type=x.type), to=x",
        "match=arith.cmpi(x, y, predicate='slt'), to=arith.cmpi(x, y, predicate='sle')",
    ],
)
def test_a_wrong_rule_is_caught(tmp_path, wrong):
    (tmp_path / "wrong_spec.py").write_text(f"{IMPORTS}SPEC = Rules('R.', [Rule('r', {wrong})], arith.constant)")
    spec = load(tmp_path / "wrong_spec.py")
    with pytest.raises(AssertionError, match=r"wrong_spec\.py:7: rule 'r' is wrong"):
        check_rule(spec, *spec.rules)


def test_two_passes_of_a_tool_cannot_share_a_flag(project):
    (first,) = importlib.import_module("toy_passes_gen").PASSES
    passes = [first, type("Second", (first,), {"ORIGIN": "other_spec.py:3"})]
    status, _, err = run_tool(lambda arguments: main(arguments, DIALECTS, passes), [], "")
    assert status == 1 and "toy_passes_spec.py:9 and other_spec.py:3 are both called 'toy-simplify'" in err


def test_options_reach_the_pass(project):
    assert '"(2, 3) True"' in toy_opt("%r = toy.flip %b : i8", "-toy-simplify=sizes=2,3 be-loud")
    pipeline = "-pass-pipeline=builtin.module(func.func(toy-simplify{be-loud=false sizes={4, 5}}))"
    assert '"(4, 5) False"' in toy_opt("%r = toy.flip %b : i8", pipeline)


def test_accessors_find_their_groups(project):
    a, b, c = ir.Block([ir.INDEX] * 3).arguments
    pack = importlib.import_module("toy_ops_gen").PackOp
    for groups in (([a, b], None, [c]), ([], a, [b, c])):
        op = pack(*groups)
        assert (op.first, op.middle, op.last) == groups


def test_pages_are_written_and_checked(project):
    def tblgen(*flags):
        command = [sys.executable, "-m", "qfuse.tools.tblgen.main", f"--docs={project / 'docs'}", *flags]
        specs = [project / "toy_ops_spec.py", project / "toy_passes_spec.py"]
        return subprocess.run(
            [*command, *specs], env={"PYTHONPATH": ":".join(sys.path)}, capture_output=True, text=True
        )

    assert "out of date" in tblgen("--check").stderr
    assert tblgen().returncode == tblgen("--check").returncode == 0
    row = "| `mix` | Mix \\| blend. | `lhs`: i8<br>`rhs`: as `lhs` | `mode`?: one of soft, hard = soft |"
    assert row in (project / "docs/ops/toy.md").read_text()
    assert "`be-loud=false`: Say more." in (project / "docs/passes.md").read_text()


OPS, RULES, PASSES = 'SPEC = Dialect("d", "D.", "bad_gen", [', 'SPEC = Rules("R.", [', 'SPEC = Passes("P.", ['
CODE = 'Module("toy_code")'
ADD_RULE = 'Rule("first", match=arith.addi(x, y), to=x),'


@pytest.mark.parametrize(
    ("opening", "mistake", "message"),
    [
        (OPS + 'Op("a", "A."),', 'Op("a", "A.")', "declared twice"),
        (OPS, 'Op("a", "A.", operands=dict(name=Index))', "cannot use the name 'name'"),
        (OPS, 'Op("a", "A.", attrs=dict(walk=Bool))', "cannot use the name 'walk'"),
        (OPS, 'Op("a", "A.", results=dict(r=SameAs("q")))', "unknown 'q'"),
        (OPS, 'Op("a", "A.", syntax="$q attr-dict")', "is not an operand"),
        (OPS, 'Op("a", "A.", syntax="`x`")', "attr-dict is missing"),
        (OPS, 'Op("a", "A.", operands=dict(v=Index), syntax="attr-dict")', "'$v' is missing"),
        (OPS, 'Op("a", "A.", operands=dict(v=AnyType), syntax="$v attr-dict")', "neither written nor inferred"),
        (OPS, 'Op("a", "A.", syntax="(`x`)? attr-dict")', "needs an anchor"),
        (OPS, 'Op("a", "A.", operands=dict(v=Bool))', "'v' needs a type set"),
        (OPS, 'Op("a", "A.", attrs=dict(v=Index))', "'v' needs an attribute kind"),
        (OPS, 'Op("a", "A.", operand={})', "unexpected keyword argument"),
        (OPS, 'Op("a", "A.", traits=[Puer])', "'Puer' is not defined"),
        (OPS, 'Op("a", "A.", traits=)', "syntax"),
        (RULES, 'Rule("r", match=arith.add(x, y), to=x)', "has no op 'add'"),
        (RULES, 'Rule("r", match=arith.addi(x), to=x)', "has 2 operands"),
        (RULES, 'Rule("r", match=arith.addi(x, y, mode=1), to=x)', "no attribute 'mode'"),
        (RULES, 'Rule("r", match=arith.addi(x, _), to=y)', "'y' is not bound"),
        (RULES, 'Rule("r", match=arith.subi(x, y), to=arith.cmpi(x, y))', "needs 'predicate'"),
        (RULES + ADD_RULE, 'Rule("r", match=arith.addi(x, x), to=x)', "hidden by 'first'"),
        (RULES + ADD_RULE, 'Rule("first", match=arith.subi(x, y), to=x)', "declared twice"),
        (OPS, 'Op("a", "A.", operands=dict(v=Scalar("int8")))', "'int8' is not an element type"),
        (OPS, 'Op("a", "A.", attrs=dict(v=Optional(Enum("p", "q"), "r")))', "cannot be 'r'"),
        (OPS, 'Op("a", "A.", attrs=dict(v=Optional(I64, 1.5)))', "cannot be 1.5"),
        (OPS, 'Op("a", "A.", attrs=dict(v=Optional(I64Array, [1])))', "cannot be [1]"),
        (OPS, 'Op("a", "A.", traits=[Commutative])', "two operands"),
        (OPS, 'Op("a", "A.", verify=Module("toy_cod").plain)', "no module 'toy_cod'"),
        (OPS + 'Op("a_b", "A."),', 'Op("aB", "A.")', "'ABOp' is declared twice"),
        ("", 'SPEC = Dialect("d", "D.", "other.bad_gen", [', "'other.bad_gen' is not the module of"),
        (RULES, 'Rule("r", match=arith.cmpi(x, y, predicate="equal"), to=x)', "cannot be 'equal'"),
        (RULES, 'Rule("r", match=arith.cmpi(x, y, predicate=OneOf("eq", "lt")), to=x)', "cannot be 'lt'"),
        (RULES, 'Rule("r", match=arith.subi(x, y), to=arith.cmpi(x, y, predicate="lt"))', "cannot be 'lt'"),
        (RULES, 'Rule("r", match=arith.subi(x, y), to=arith.cmpi(x, y, predicate=x))', "is an attribute"),
        (RULES, 'Rule("r", match=arith.subi(x, "0"), to=x)', "an operand to match must be"),
        (RULES, 'Rule("r", match=arith.subi(x, _)[y], to=y)', "not bound to an operand"),
        (RULES, 'Rule("r", match=arith.subi(x, _)[y], to=y.left)', "no member 'left'"),
        (RULES, 'Rule("r", match=arith.subi(x, y), to=y(lhs=x))', "not bound to an op"),
        (RULES, 'Rule("r", match=arith.subi(x, x), to=0)', "constant=OP"),
        (RULES, 'Rule("r", match=arith.mulsi_extended(x, y), to=arith.muli(x, y))', "one value cannot replace"),
        (RULES, 'Rule("r r", match=arith.subi(x, y), to=x)', "cannot be the name"),
        (RULES, 'Rule("r", match=arith.subi(x, y), to=Module("qfuse.transforms.comon").f(x))', "no module"),
        (RULES, 'Rule("r", match=arith.subi(x, y), when=Module("qfuse.ir").is_ded(x), to=x)', "no function 'is_ded'"),
        (RULES, f'Rule("r", match=arith.subi(x, y), when={CODE}.add(x), to=x)', "add(a, b) cannot be called"),
        (RULES, f'Rule("r", match=arith.subi(x, y), to={CODE}.rewrite(x, y))', "cannot take a Value"),
        (RULES, f'Rule("r", match=arith.subi(x, _)[y], to={CODE}.rewrite(y, y))', "cannot take a SubiOp"),
        (PASSES + f'Pass("p", "P.", {CODE}.plain),', f'Pass("p", "P.", {CODE}.plain)', "declared twice"),
        (PASSES, f'Pass("cse", "P.", {CODE}.plain)', "declared twice"),
        (PASSES, f'Pass("p", "P.", {CODE}.plain, options=dict(size=Option(1, "S.")))', "cannot be called"),
        (PASSES, f'Pass("p", "P.", {CODE}.plain, options=dict(size=Option(1.5, "S.")))', "default must be"),
        (PASSES, f'Pass("p", "P.", {CODE}.plain, anchor="func")', "anchor 'func'"),
    ],
)
def test_a_mistake_names_its_line(project, tmp_path, opening, mistake, message):
    path = tmp_path / "bad_spec.py"
    path.write_text(f"{IMPORTS}{opening}\n{mistake}\n])\n")
    with pytest.raises(SpecError) as caught:
        generate(path)
    assert str(caught.value).startswith(f"{path}:8: error: ")
    assert message in str(caught.value)


def test_no_field_can_hide_a_member_of_operations():
    members = {name for name in dir(ir.Operation) if name.islower() and not name.startswith("_")}
    assert members <= importlib.import_module("qfuse.tools.tblgen.ops").RESERVED
