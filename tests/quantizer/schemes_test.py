"""Every scheme, written in each format, still computes the float model, to within its own noise."""

import functools

import numpy as np
import onnx
import pytest

import qfuse
from qfuse.api.loading import ModelFile, entry_function, import_options
from qfuse.api.quantizer import samples
from qfuse.api.quantizer.calibration import Calibration
from qfuse.api.quantizer.hlo_source import HloSource
from qfuse.api.quantizer.network import Network
from qfuse.api.quantizer.onnx_editor import OnnxSource
from qfuse.api.quantizer.rewrite import Rewrite
from qfuse.api.quantizer.schemes import Kind, Schemes
from qfuse.api.signature import Signature
from tests.support.float_models import MODELS, distance, drawn, outputs_of

BOUNDS = {Kind.BLOCKS: 0.2, Kind.STATIC: 0.04, Kind.DYNAMIC: 0.03, Kind.WEIGHTS: 0.02, Kind.FLOAT: 1e-5}
CASES = [
    *((name, "onnx") for name in MODELS),
    *((name, "hlo") for name in ("residual", "mobile", "encoder", "unrolled")),
]


@functools.cache
def calibrated(name, format):
    model, draw = MODELS[name]()
    file, given = ModelFile.read(model.SerializeToString()), drawn(draw, 96)
    if format == "onnx":
        source = OnnxSource(file, import_options(free_sizes=True), 21)
    else:
        options = import_options(free_sizes=True)
        source = HloSource(file, options, Signature.of(entry_function(file.load(options))), given[0])
    network = Network(source)
    statistics = Calibration(source, network, given[8:], True, lambda _: None).statistics
    return source, network, Schemes(network, statistics), given[:8], outputs_of(qfuse.interpret(file.data))


@pytest.mark.parametrize("kind", Kind, ids=lambda kind: kind.name)
@pytest.mark.parametrize(("name", "format"), CASES)
def test_a_scheme_keeps_the_function(name, format, kind):
    source, network, schemes, unseen, wanted = calibrated(name, format)
    plan = {
        site: next(each for each in ladder if each.kind.cost >= kind.cost) for site, ladder in schemes.ladders.items()
    }
    content = Rewrite(network, schemes, plan, source.editor()).content()
    if format == "onnx":
        onnx.checker.check_model(content, full_check=True)
    error = distance(outputs_of(qfuse.interpret(content)), wanted, unseen)
    assert error < BOUNDS[kind] + 2e-3 * name.startswith("half")
    assert kind is Kind.FLOAT or error > 1e-4


def test_marks_are_only_at_the_edges_of_regions():
    source, network, *_ = calibrated("residual", "onnx")
    nodes = [source.node_of(value).name for site in network.sites.values() for value in site.shared]
    assert sorted(nodes) == ["Conv5", "MaxPool2", "Relu1", "Relu4", "Relu8"]


def test_a_stream_is_scaled_and_a_batch_norm_is_folded():
    assert any(np.ptp(scales) > 0.1 for scales in calibrated("residual", "onnx")[2].scales.values())
    source, network, *_ = calibrated("mobile", "onnx")
    assert source.node_of(next(iter(network.layers))).op_type == "BatchNormalization"


def test_uneven_channels_move_into_the_weights():
    _, network, schemes, *_ = calibrated("encoder", "onnx")
    (site,) = (site for site in network.sites.values() if len(site.layers) == 2)
    static = next(scheme for scheme in schemes.ladders[site] if scheme.kind is Kind.STATIC)
    assert static.scales.max() > 5 * static.scales.min()


def test_samples_are_set_aside_from_all_of_a_stream():
    aside = []
    given = [each["x"].item() for each in samples.setting_aside(({"x": np.array(n)} for n in range(1000)), aside)]
    kept = [each["x"].item() for each in aside]
    assert sorted(given + kept) == list(range(1000))
    assert 8 <= len(kept) <= 16 and kept[0] < 100 and kept[-1] > 900
