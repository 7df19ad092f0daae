import itertools
import json
import re
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import onnx.parser
import pytest

import qfuse
from qfuse.api import pipeline
from qfuse.api.loading import ModelFile
from qfuse.api.profile import KernelTiming, profile
from qfuse.api.reports import snapshots
from qfuse.api.reports.build import Build
from qfuse.api.reports.layers import SourceModel
from qfuse.backends.cpu.runtime.machine import jit_machine
from qfuse.frontends.options import ImportOptions
from qfuse.tools.cli import bench
from qfuse.tools.cli.main import main
from tests.support import onnx_builder
from tests.support.reported_models import MARKUP, residual_block
from tests.support.running import CPUS
from tests.support.tflite_builder import Graph, Tensor, constant
from tests.support.tosa_cases import program_of, rescales


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("qfuse.tools.cli.inspect._TIMING_SECONDS", 0)
    Path("m.tflite").write_bytes(residual_block())


def report_of(capsys, *flags, status=0):
    assert main(["inspect", "m.tflite", "--json", *flags]) == status
    return json.loads(capsys.readouterr().out)


def test_reports_show_the_first_of_several_stages(capsys):
    graph = onnx_builder.Graph()
    Path("m.tflite").write_bytes(graph.bytes(graph.NonZero(graph.MatMul(graph.input([2, 8]), np.eye(8, dtype="f4")))))
    report = report_of(capsys)
    assert report["stage"].startswith("the first, up to NonZero node") and not report["missing"]
    assert sum(each["macs"] for each in report["kernels"]) == 128 and report["outputs"][0]["shape"] == [2, -1]
    assert main(["bench", "m.tflite", "--seconds=0"]) == 0 and report["stage"] in capsys.readouterr().out
    assert "only in stages" in report_of(capsys, "--target_triple=x86_64-linux-gnu", status=1)["missing"][0]


def test_reports_look_past_a_stage_that_only_hands_on_a_flag(capsys):
    text = """<ir_version: 10, opset_import: ["" : 21]> main (float[2, 8] x, bool[1] twice) => (float[] y) {
        t = Transpose(x)
        y = If(twice) <
            then_branch = a () => (float[] r) { r = MatMul(t, x) },
            else_branch = b () => (float[] r) { r = MatMul(x, t) }>
    }"""
    Path("m.tflite").write_bytes(onnx.parser.parse_model(text).SerializeToString())
    report = report_of(capsys)
    assert report["stage"] == "the one where 'twice' is False" and report["outputs"][0]["shape"] == [2, 2]
    assert sum(each["macs"] for each in report["kernels"]) == 2 * 2 * 8
    np.savez("in.npz", x=np.ones((2, 8), "f4"), twice=[True])
    assert main(["bench", "m.tflite", "--seconds=0", "--input=in.npz"]) == 0
    assert re.search("'twice' is True.*8x8x2", capsys.readouterr().out, re.DOTALL)


def test_a_sum_that_is_split_to_fit_32_bits_counts_once(capsys):
    Path("m.tflite").write_text("""func.func @main(%x: tensor<3x1200xi16>) -> tensor<3x16xi64> {
      %w = mhlo.constant dense<-128> : tensor<1200x16xi64>
      %wide = mhlo.convert %x : (tensor<3x1200xi16>) -> tensor<3x1200xi64>
      %y = "mhlo.dot"(%wide, %w) : (tensor<3x1200xi64>, tensor<1200x16xi64>) -> tensor<3x16xi64>
      return %y : tensor<3x16xi64>
    }""")
    macs = [each["macs"] for each in report_of(capsys)["kernels"] if each["macs"]]
    assert len(macs) == 3 and sum(macs) == 3 * 1200 * 16


def test_reports_and_checks_see_the_very_kernels_of_a_plain_build():
    """Any attribute of their own would keep like kernels from sharing their code."""
    source, machine = SourceModel(ModelFile.read("m.tflite").load(ImportOptions())), jit_machine()
    reported = Build(source, machine, pipeline.Goal()).function
    pipeline.lower(source.module, machine.target, pipeline.Goal())
    assert str(reported) == str(source.function)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(Path(path).read_text())

    def handle_starttag(self, tag, _attributes):
        self.tags.append(tag)

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(("side", "optimize"), [(6, "speed"), (128, "memory")])
def test_kernels_name_their_layers_and_count_their_work(capsys, side, optimize):
    Path("m.tflite").write_bytes(residual_block(side=side))
    report = report_of(capsys, f"--optimize={optimize}")
    working = [each for each in report["kernels"] if each["macs"]]
    names = [re.findall(r"'(\w+)'", " ".join(each["layers"])) for each in working]
    assert names == [["widen"], ["window"], ["narrow", "residual"]]
    assert [each["macs"] for each in working] == [side * side * 24 * depth for depth in (5, 9, 5)]
    assert [each["plan"].split()[0] for each in working] == ["contraction", "depthwise", "contraction"]
    assert working[0]["output"] == f"1x{side}x{side}x24xi8"
    assert all(bool(each["why_general"]) == (each["plan"] == "general") for each in report["kernels"])
    assert not any(each["why_float"] for each in report["kernels"])
    assert report["inputs"][0]["scale"] == pytest.approx(0.02) and report["outputs"][0]["dtype"] == "int8"
    assert report["arena_bytes"] == qfuse.compile("m.tflite", optimize=optimize).arena_bytes
    assert report["constant_bytes"] >= 24 * 19 and report["code_bytes"] > 100

    assert len(report["buffers"]) >= 2
    for one, other in itertools.permutations(report["buffers"], 2):
        assert one["offset"] + one["bytes"] <= report["arena_bytes"]
        together = one["first"] <= other["last"] and other["first"] <= one["last"]
        assert not (together and one["offset"] <= other["offset"] < one["offset"] + one["bytes"])


@pytest.mark.parametrize(
    ("reference", "name", "rounding"),
    [("litert", "LiteRT's reference kernels", "in float64"), ("tflm", "TensorFlow Lite Micro", "Rescale")],
)
def test_the_reference_and_each_layers_rounding_are_named(capsys, reference, name, rounding):
    graph = Graph([Tensor((1, 2), np.int8, 0.5)])
    operands = [*graph.inputs, constant([[1, 2], [3, 4]], np.int8, scale=0.25), None]
    Path("m.tflite").write_bytes(graph.serialize([graph.add("FULLY_CONNECTED", operands, Tensor((), np.int8, 1.0))]))
    report = report_of(capsys, f"--reference={reference}")
    ((layer, described),) = report["rounding"].items()
    assert report["reference"] == name and layer in report["kernels"][-1]["layers"] and rounding in described
    assert main(["inspect", "m.tflite", f"--reference={reference}", "--html=page.html"]) == 0
    for text in (capsys.readouterr().out, Page("page.html").text):
        assert name in text and described in text


def test_a_rescale_says_how_often_it_rounds(capsys):
    Path("m.tflite").write_text(program_of(rescales).text())
    report = report_of(capsys)
    assert "TOSA" in report["reference"]
    assert {re.search(r"rounds (\w+)", each)[1] for each in report["rounding"].values()} == {"once", "twice"}


def test_float_layers_are_listed(capsys):
    Path("m.tflite").write_bytes(residual_block(dtype=np.float32))
    assert main(["inspect", "m.tflite"]) == 0
    assert re.search(r"In float:\n  #\d, #\d, #\d: the model has float tensors here", capsys.readouterr().out)


def test_a_sum_in_64_bits_says_why_it_is_slow(capsys):
    Path("m.tflite").write_text("""
    func.func @main(%a: tensor<4x8xi64>, %b: tensor<8x4xi64>) -> tensor<4x4xi64> {
      %zero = arith.constant dense<0> : tensor<4x4xi64>
      %r = linalg.matmul ins(%a, %b : tensor<4x8xi64>, tensor<8x4xi64>) outs(%zero : tensor<4x4xi64>) -> tensor<4x4xi64>
      return %r : tensor<4x4xi64>
    }""")
    (product,) = (each for each in report_of(capsys)["kernels"] if each["macs"])
    assert product["layers"] == ["linalg.matmul line 4"] and "i64 times i64" in product["why_general"]


def test_everything_that_is_missing_is_listed(capsys):
    graph = Graph()
    x = graph.input(Tensor((1, 4), np.float32))
    for name in ("Mystery", "FlexErf"):
        x = graph.add(name, [x], Tensor((1, 4), np.float32))
    Path("m.tflite").write_bytes(graph.serialize([x]))
    report = report_of(capsys, "--html=m.html", status=1)
    assert not report["kernels"]
    for text in (" ".join(report["missing"]), Page("m.html").text):
        assert "Mystery" in text and "FlexErf" in text


def test_names_stay_text(capsys):
    Path("m.tflite").write_bytes(residual_block(MARKUP, input_name="<b>\x1b[2J"))
    assert main(["inspect", "m.tflite", "--html=m.html"]) == 0
    assert "\x1b" not in capsys.readouterr().out
    page = Page("m.html")
    assert not {"script", "img", "b", "link"} & set(page.tags) and page.tags.count("h1") == 1
    assert MARKUP[0] in page.text and MARKUP[3] in page.text


def test_the_page_has_times_the_arena_and_short_ir(capsys):
    report = report_of(capsys, "--html=m.html")
    page = Page("m.html")
    assert sum(each["seconds"] for each in report["kernels"]) > 0
    assert page.tags.count("rect") == 1 + len(report["buffers"])
    assert all(part in page.text for part in ("tfl.conv_2d", "-form-kernels", "-assign-arena", "dense<...>"))
    assert 'dense<"0x' not in page.text


def test_the_page_opens_with_the_arena_and_the_costliest_kernels(capsys):
    Path("m.tflite").write_bytes(residual_block([f"net/block{index}/Relu;net/block{index}/add" for index in range(4)]))
    kernels, text = report_of(capsys, "--html=m.html")["kernels"], Path("m.html").read_text(encoding="utf-8")
    assert text.index("<svg") < text.index('<table id="kernels"') < text.index("<h2>The model")
    times = [kernels[int(number)]["seconds"] for number in re.findall(r"--by0: (\d+)", text)]
    assert times == sorted((each["seconds"] for each in kernels), reverse=True)
    assert re.search(r"<summary>conv_2d: block0/Relu</summary><div>[^<]*net/block0/Relu;net/block0/add", text)


def test_long_ir_is_cut(capsys, monkeypatch):
    monkeypatch.setattr(snapshots, "_MOST_CHARACTERS", 1000)
    report_of(capsys, "--html=m.html")
    assert "more lines" in Page("m.html").text and Path("m.html").stat().st_size < 40_000


@pytest.mark.parametrize("goal", ["--threads=2", "--optimize=memory"])
@pytest.mark.parametrize("cpu", CPUS)
def test_every_command_serves_every_target(cpu, goal, capsys):
    for command, *flags in (["run"], ["inspect", "--html=m.html"], ["verify"], ["bench", "--seconds=0"]):
        assert main([command, "m.tflite", f"--target_cpu={cpu}", goal, *flags]) == 0
    assert "all agree" in capsys.readouterr().out


def test_profile_checks_its_options():
    with pytest.raises(qfuse.Error, match="expected the reference"):
        profile("m.tflite", reference="other")


@pytest.mark.parametrize(("seconds", "share", "warns"), [(2, 0.09, True), (2, 0.11, False), (1, 0.09, False)])
def test_bench_warns_of_a_cliff(seconds, share, warns, capsys, monkeypatch):
    def timed(build, *_):
        first, *others = build.kernels
        rest = KernelTiming("fine", "general", "", 0, 2.5 / len(others), None)
        return {first: KernelTiming("slow layer", "general", "", 9, seconds, share), **dict.fromkeys(others, rest)}

    monkeypatch.setattr(bench, "time_kernels", timed)
    assert main(["bench", "m.tflite", "--seconds=0"]) == 0
    assert ("warning: slow layer takes 44% of the time, at 9.0% of its peak" in capsys.readouterr().out) == warns


def test_bench_and_profile_list_the_kernels(capsys):
    assert main(["bench", "m.tflite", "--seconds=0"]) == 0
    assert re.search(r"\d +[\d.]+ +[\d.]+% +[\d.]+ +\d+% +depthwise .*operator 1", capsys.readouterr().out)
    assert [each.macs for each in profile("m.tflite", seconds=0) if each.macs] == [36 * 24 * n for n in (5, 9, 5)]
