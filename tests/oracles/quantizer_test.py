"""What the quantizer writes is standard: other runtimes read it, and find about the error that qfuse does."""

import math

import jax
import numpy as np
import onnx
import pytest
from jaxlib.mlir.dialects import stablehlo

import qfuse
from tests.oracles.jax_test import (
    NETWORKS,
    attention,
    channels_first,
    convolutional,
    exported,
    mlp,
    reference_interpreter,
)
from tests.support.float_models import MODELS, distance, drawn, outputs_of
from tests.support.onnx_networks import float_network
from tests.support.onnx_oracle import session
from tests.support.shared import SHARED


@pytest.mark.parametrize(
    ("name", "weights"),
    [*((name, "int8") for name in MODELS if name not in ("encoder", "unrolled")), ("encoder", "int4")],
)
def test_onnx_runtime_finds_the_same_error(name, weights):
    model, draw = MODELS[name]()
    content, unseen = qfuse.quantize(model.SerializeToString(), drawn(draw, 64), weights=weights), drawn(draw, 8, 1)
    original, quantized = session(model.SerializeToString()), session(content, optimized=True)
    own, theirs = (
        distance(run, lambda sample: original(*sample.values()), unseen)
        for run in (outputs_of(qfuse.compile(content)), lambda sample: quantized(*sample.values()))
    )
    assert own < (0.2 if weights == "int4" else 0.04) and theirs == pytest.approx(own, rel=0.25)


def test_onnx_runtime_reads_weights_that_layers_share():
    """Its option against saturation makes it fail on those."""
    model, draw = MODELS["unrolled"]()
    original, content = model.SerializeToString(), qfuse.quantize(model.SerializeToString(), drawn(draw))
    assert distance(session(content), session(original), [each["x0"] for each in drawn(draw, 8, 1)]) < 0.02


@pytest.mark.parametrize("seed", [0, 3, 8, 10, 11, 25])
def test_a_random_network_keeps_its_function(seed):
    network = float_network(seed, symbolic=seed % 4 == 0)
    unseen, *samples = (network.inputs(index)[index % len(network.shapes)] for index in range(17))
    content = qfuse.quantize(original := network.model.SerializeToString(), samples, max_error=math.inf)
    onnx.checker.check_model(content, full_check=True)
    assert 1e-4 < distance(session(content, optimized=True), session(original), [unseen]) < 0.05


@pytest.mark.parametrize("network", [mlp, convolutional, channels_first, attention], ids=lambda each: each.__name__)
def test_stablehlo_runs_a_quantized_jax_export(network):
    def first(x):
        return network(x)[0]

    unseen, *samples = (NETWORKS[network](np.random.default_rng(seed), 2) for seed in range(65))
    content, wanted = qfuse.quantize(exported(first, unseen).encode(), samples), first(jax.numpy.asarray(unseen))
    assert b"stablehlo.uniform_quantize" in content
    assert stablehlo.serialize_portable_artifact_str(content.decode(), stablehlo.get_current_version())
    results = [qfuse.compile(content)(unseen)]
    # That interpreter takes scales only along the last axis.
    if network in (mlp, convolutional):
        results.append(reference_interpreter(content.decode(), [unseen]))
    for result in results:
        assert 0 < np.linalg.norm(result - wanted) < 0.05 * np.linalg.norm(wanted)


def test_stablehlo_reads_a_quantized_tflite_file_with_a_free_batch():
    path, rng = SHARED / "models/tflite/tiny_resnet_float.tflite", np.random.default_rng(0)
    images = rng.uniform(0, 255, (36, 8, 8, 3)).repeat(4, 1).repeat(4, 2).astype(np.float32)
    content, unseen = qfuse.quantize(path, images[4:]), images[:4]
    assert stablehlo.serialize_portable_artifact_str(content.decode(), stablehlo.get_current_version())
    wanted = qfuse.compile(path)(unseen)
    assert 0 < np.linalg.norm(qfuse.compile(content)(unseen) - wanted) < 0.1 * np.linalg.norm(wanted)
