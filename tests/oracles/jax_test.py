"""Networks that `jax.export` writes agree with JAX, and random programs with its StableHLO interpreter."""

import jax
import jax.extend
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from jax._src.interpreters.mlir import make_ir_context
from jaxlib.mlir import ir as jax_ir
from jaxlib.mlir import passmanager
from jaxlib.mlir.dialects import stablehlo

import qfuse
from qfuse import ir
from qfuse.api.loading import entry_function
from qfuse.dialects.hlo import stablehlo_ops_gen
from tests.support import hlo_programs
from tests.support.running import CPUS, assert_same, load, run_everywhere

stablehlo.register_stablehlo_passes()
# Dequantize, compute, quantize. Left to itself, the interpreter takes shortcuts that truncate and do not saturate.
AS_SPECIFIED = (
    "builtin.module(func.func(stablehlo-legalize-quantized-op-to-qdq,"
    "stablehlo-legalize-quant-to-math,chlo-legalize-to-stablehlo,shape-legalize-to-stablehlo))"
)


def normal(*shape):
    return (np.random.default_rng(shape).standard_normal(shape) / np.sqrt(shape[0])).astype(np.float32)


def mlp(x):
    hidden = jax.nn.gelu(x @ normal(12, 32) + normal(32), approximate=False)
    hidden = jax.nn.standardize(jax.nn.silu(hidden @ normal(32, 24)))
    logits = jnp.tanh(hidden) @ normal(24, 10)
    return logits, jax.nn.softmax(logits), jnp.argmax(logits, -1)


def convolutional(x):
    def convolve(x, kernel, stride=1, groups=1):
        layouts = ("NHWC", "HWIO", "NHWC")
        return lax.conv_general_dilated(x, kernel, (stride,) * 2, "SAME", None, None, layouts, groups)

    x = jax.nn.relu(convolve(x, normal(3, 3, 3, 8)) + normal(8))
    x = lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID")
    x = x + convolve(jax.nn.relu6(convolve(x, normal(3, 3, 1, 8), groups=8)), normal(1, 1, 8, 8))
    x = lax.reduce_window(convolve(x, normal(3, 3, 8, 16), 2), 0.0, lax.add, (1, 2, 2, 1), (1, 1, 1, 1), "SAME") / 4
    logits = x.reshape(x.shape[0], -1) @ normal(144, 10)
    return logits, jax.nn.log_softmax(logits)


def channels_first(x):
    x = jax.nn.leaky_relu(lax.conv(x, normal(6, 3, 3, 3), (1, 1), "SAME") * normal(6, 1, 1))
    x = x * jax.nn.sigmoid(x.mean((2, 3)) @ normal(6, 6))[:, :, None, None]
    x = lax.conv_transpose(x, normal(4, 6, 2, 2), (2, 2), "SAME", dimension_numbers=("NCHW", "OIHW", "NCHW"))
    return (jnp.concatenate([jnp.pad(x, [(0, 0), (0, 0), (1, 0), (0, 1)])[:, :, :-1, 1:], x[:, ::-2]], 1),)


def attention(tokens):
    x = jnp.take(normal(50, 16), tokens, axis=0)
    query, key, value = (each.reshape(*x.shape[:2], 2, 8) for each in jnp.split(x @ normal(16, 48), 3, -1))
    return (jax.nn.dot_product_attention(query, key, value, is_causal=True), jnp.cumsum(x, 1))


def recurrent(x):
    def step(state, item):
        state = jnp.tanh(item @ normal(4, 6) + state @ normal(6, 6))
        return state, state.sum(-1)

    return lax.scan(step, jnp.zeros((x.shape[0], 6)), x.swapaxes(0, 1))


def integer(x):
    weights = np.random.default_rng(0).integers(-128, 128, (20, 9), np.int8)
    sums = lax.dot(x, weights, preferred_element_type=jnp.int32)
    filtered = lax.conv(x[:, None], weights[:2, None], (2,), "SAME", preferred_element_type=jnp.int32)
    return filtered, sums, jnp.clip(sums >> 8, -128, 127).astype(jnp.int8), sums // 7, sums % 7


def ranking(x):
    ties, rows = jnp.round(x * 2), jnp.arange(x.shape[0])
    best, places = lax.top_k(ties, 3)
    counts = jnp.zeros((x.shape[0], 6)).at[rows[:, None], places].add(best, mode="drop")
    segments = jax.ops.segment_max(x.T, jnp.arange(20) % 5 - 1, 3)
    patched = jax.vmap(lambda row, at: row.at[at].set(7))(x, places[:, 0]).at[:, 2:4].mul(3)
    return best, places, jnp.argsort(ties, 1), jnp.sort(x, 0), counts, segments, patched


def running(x):
    return jnp.cumsum(x, 0), jnp.cumsum(x, 1), lax.cummax(x, 1, reverse=True), jnp.arcsinh(x), jnp.cosh(x)


def halved(x):
    hidden = x.astype(jnp.bfloat16) @ jnp.asarray(normal(12, 8), jnp.bfloat16)
    return (hidden * 0.1).astype(jnp.float32), lax.bitcast_convert_type(hidden, jnp.int16)


NETWORKS = {
    ranking: lambda rng, batch: rng.standard_normal((batch, 20), np.float32),
    running: lambda rng, batch: rng.standard_normal((batch, 20), np.float32),
    halved: lambda rng, batch: rng.standard_normal((batch, 12), np.float32),
    mlp: lambda rng, batch: rng.standard_normal((batch, 12), np.float32),
    convolutional: lambda rng, batch: rng.standard_normal((batch, 12, 12, 3), np.float32),
    channels_first: lambda rng, batch: rng.standard_normal((batch, 3, 6, 5), np.float32),
    attention: lambda rng, batch: rng.integers(0, 50, (batch, 7), np.int32),
    recurrent: lambda rng, batch: rng.standard_normal((batch, 5, 4), np.float32),
    integer: lambda rng, batch: rng.integers(-128, 128, (batch, 20), np.int8),
}


def exported(network, example):
    return export.export(jax.jit(network))(example).mlir_module()


@pytest.mark.parametrize("network", NETWORKS, ids=lambda network: network.__name__)
def test_exported_network(network):
    x = NETWORKS[network](np.random.default_rng(1), 2)
    expected = list(map(np.asarray, network(jnp.asarray(x))))
    assert all(len(np.unique(output)) > 1 for output in expected)
    assert_same(run_everywhere(exported(network, x), [x], cpus=CPUS[:1]), expected, "against JAX")


@pytest.mark.parametrize("run", [qfuse.interpret, qfuse.compile])
@pytest.mark.parametrize(
    "network", [mlp, convolutional, channels_first, ranking, running], ids=lambda network: network.__name__
)
def test_symbolic_batch(network, run):
    inputs = [NETWORKS[network](np.random.default_rng(batch), batch) for batch in (1, 3)]
    example = jax.ShapeDtypeStruct((*export.symbolic_shape("batch"), *inputs[0].shape[1:]), np.float32)
    model = run(exported(network, example).encode())
    for x in inputs:
        outputs, expected = model(x), list(map(np.asarray, network(jnp.asarray(x))))
        assert_same(outputs if len(expected) > 1 else [outputs], expected, "against JAX")


@pytest.mark.parametrize("run", [qfuse.interpret, qfuse.compile])
def test_lowered_text_with_chlo_and_bfloat16_arrays(run):
    function = jax.jit(lambda x: (*lax.top_k(x * 3, 4), jnp.arctan(x)))
    x = np.asarray(normal(2, 9), jnp.bfloat16)
    for actual, wanted in zip(run(function.lower(x).as_text().encode())(x), function(x), strict=True):
        np.testing.assert_array_equal(actual, np.asarray(wanted), strict=True)


def test_long_rows_are_sorted_in_the_order_of_jax():
    def network(x, y):
        return *lax.top_k(x, 4), jnp.argsort(x), jnp.argsort(y, descending=True), jnp.lexsort((x, y))

    x = np.random.default_rng(0).choice(np.float32([np.nan, -np.nan, 0.0, -0.0, np.inf, -1, 2]), (2, 300))
    inputs, function = (
        (np.where(normal(2, 300) > 0, -abs(x), x), np.uint8(np.arange(600).reshape(2, 300) * 37)),
        jax.jit(network),
    )
    for text in (function.lower(*inputs).as_text(), export.export(function)(*inputs).mlir_module()):
        for actual, wanted in zip(qfuse.compile(text.encode())(*inputs), function(*inputs), strict=True):
            np.testing.assert_array_equal(actual, np.asarray(wanted), strict=True)


def reference_interpreter(text, inputs):
    """It takes no quantized arguments, so they become constants."""
    module = load(text)
    function = entry_function(module)
    block = function.body.block
    for argument, array in zip(block.arguments, inputs, strict=True):
        constant = stablehlo_ops_gen.ConstantOp(argument.type, value=hlo_programs.stored(array, argument.type.element))
        argument.replace_uses(ir.Builder(block, block.first).value(constant))
    block.arguments, function.function_type = [], ir.FunctionType((), function.function_type.results)
    function.arg_attrs = None
    # The trip through an artifact loads the quant dialect.
    artifact = stablehlo.serialize_portable_artifact_str(str(module), stablehlo.get_current_version())
    with make_ir_context() as context:
        program = stablehlo.deserialize_portable_artifact(context, artifact)
        passmanager.PassManager.parse(AS_SPECIFIED).run(program.operation)
        (result,) = stablehlo.eval_module(program, [])
        type = function.function_type.results[0]
        return np.broadcast_to(np.array(jax_ir.DenseElementsAttr(result)), type.shape).astype(type.dtype)


def xla(text, inputs):
    backend = jax.extend.backend.get_backend()
    with jax.enable_x64():
        executable = backend.compile_and_load(text, backend.devices()[:1])
        return list(map(np.asarray, executable.execute(list(map(jnp.asarray, inputs)))))


@pytest.mark.parametrize("kind", hlo_programs.PLAIN)
def test_random_program(kind):
    for seed in range(100, 120):
        text, inputs, _ = hlo_programs.draw(kind, seed)
        actual = qfuse.interpret(text.encode())(*inputs)
        assert_same([actual], xla(text, inputs), text)


@pytest.mark.parametrize("kind", hlo_programs.QUANTIZED)
def test_random_quantized_program(kind):
    """The interpreter is right only on signed storage, with scales and channels along the last axis."""
    distances, saturated = [], []
    for seed in range(100, 120):
        text, inputs, type = hlo_programs.draw(kind, seed, usual=True)
        expected = reference_interpreter(text, inputs).ravel()
        distances += np.abs(qfuse.compile(text.encode())(*inputs).ravel().astype(int) - expected).tolist()
        saturated += np.isin(expected, type.limits).tolist()
    print(f"{kind}: {np.count_nonzero(distances)} of {len(distances)} differ, {np.mean(saturated):.1%} saturate")
    assert max(distances) <= 1
    assert np.mean(distances) < 0.01
    assert np.mean(saturated) < 0.1
