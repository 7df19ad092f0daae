"""Specs become working modules and pages, and each mistake in one names its file and line."""

import importlib
import subprocess
import sys
import textwrap

import pytest

from qfuse import ir
from qfuse.dialects.registry import DIALECTS
from qfuse.tools.opt.main import main
from qfuse.tools.tblgen.generate import generate
from qfuse.tools.tblgen.source import SpecError
from tests.lit.runner import run_tool

IMPORTS = """\
from qfuse.tools.tblgen.ops import *
from qfuse.tools.tblgen.passes import *
from qfuse.tools.tblgen.rules import Rule, Rules, _, variables
from qfuse.tools.tblgen.source import Module
from qfuse.dialects.arith.ops_spec import SPEC as arith
x, y = variables("x y")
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
            Op("pack", "Pack.", operands=dict(first=Variadic(Index), middle=Maybe(Index), last=Variadic(Index))),
        ])""",
    "toy_rules_spec.py": """
        from toy_ops_spec import SPEC as toy
        SPEC = Rules("Toy rules.", [
            Rule("cancel", match=toy.mix(toy.flip(x), x, mode="hard"), to=x),
            Rule("twice", match=toy.flip(toy.flip(x)[y]), when=Module("toy_code").has_one_use(y), to=toy.mix(x, x)),
        ])""",
    "toy_passes_spec.py": """
        SPEC = Passes("Toy passes.", [
            Pass("toy-simplify", "Simplify.", Module("toy_code").simplify,
                 options={"sizes": Option((), "Some sizes."), "be-loud": Option(False, "Say more.")}),
        ])""",
    "toy_code.py": """
        from qfuse import ir
        def has_one_use(op):
            return len(op.out.uses) == 1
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


OPS, RULES, PASSES = 'SPEC = Dialect("d", "D.", "d_gen", [', 'SPEC = Rules("R.", [', 'SPEC = Passes("P.", ['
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
        (PASSES + 'Pass("p", "P.", Module("m").f),', 'Pass("p", "P.", Module("m").f)', "declared twice"),
    ],
)
def test_a_mistake_names_its_line(tmp_path, opening, mistake, message):
    path = tmp_path / "bad_spec.py"
    path.write_text(f"{IMPORTS}{opening}\n{mistake}\n])\n")
    with pytest.raises(SpecError) as caught:
        generate(path)
    assert str(caught.value).startswith(f"{path}:8: error: ")
    assert message in str(caught.value)


def test_no_field_can_hide_a_member_of_operations():
    members = {name for name in dir(ir.Operation) if name.islower() and not name.startswith("_")}
    assert members <= importlib.import_module("qfuse.tools.tblgen.ops").RESERVED
