"""The named ops whose loops are fixed, each as a formula of indices and the name of its arithmetic.

A letter is a loop. The output's letters come first, then the others in the order of the second input, and those are
reductions. `h+y` is a window: h * stride + y * dilation, where the n-th window takes the n-th of each attribute.
"""

from typing import NamedTuple


class Named(NamedTuple):
    formula: str
    body: str


NAMED = {
    "dot": Named("k, k ->", "products"),
    "matvec": Named("m k, k -> m", "products"),
    "vecmat": Named("k, k n -> n", "products"),
    "matmul": Named("m k, k n -> m n", "products"),
    "batch_matvec": Named("b m k, b k -> b m", "products"),
    "batch_matmul": Named("b m k, b k n -> b m n", "products"),
    "quantized_matmul": Named("m k, k n, , -> m n", "centred_products"),
    "quantized_batch_matmul": Named("b m k, b k n, , -> b m n", "centred_products"),
    "conv_1d": Named("w+x, x -> w", "products"),
    "conv_2d": Named("h+y w+x, y x -> h w", "products"),
    "conv_1d_nwc_wcf": Named("n w+x c, x c f -> n w f", "products"),
    "conv_1d_ncw_fcw": Named("n c w+x, f c x -> n f w", "products"),
    "conv_2d_nhwc_hwcf": Named("n h+y w+x c, y x c f -> n h w f", "products"),
    "conv_2d_nhwc_fhwc": Named("n h+y w+x c, f y x c -> n h w f", "products"),
    "conv_2d_nchw_fchw": Named("n c h+y w+x, f c y x -> n f h w", "products"),
    "conv_2d_nhwc_hwcf_q": Named("n h+y w+x c, y x c f, , -> n h w f", "centred_products"),
    "conv_2d_nhwc_fhwc_q": Named("n h+y w+x c, f y x c, , -> n h w f", "centred_products"),
    "depthwise_conv_1d_nwc_wc": Named("n w+x c, x c -> n w c", "products"),
    "depthwise_conv_2d_nhwc_hwc": Named("n h+y w+x c, y x c -> n h w c", "products"),
    "depthwise_conv_2d_nhwc_hwcm": Named("n h+y w+x c, y x c m -> n h w c m", "products"),
    "depthwise_conv_2d_nhwc_hwc_q": Named("n h+y w+x c, y x c, , -> n h w c", "centred_products"),
    "depthwise_conv_2d_nhwc_hwcm_q": Named("n h+y w+x c, y x c m, , -> n h w c m", "centred_products"),
    **{f"pooling_nhwc_{fold}": Named("n h+y w+x c, y x -> n h w c", fold) for fold in ("sum", "max", "min")},
    **{f"pooling_nchw_{fold}": Named("n c h+y w+x, y x -> n c h w", fold) for fold in ("sum", "max")},
}

# Ops of any rank that go element by element, with their numbers of inputs.
_UNARY = ("exp", "log", "abs", "ceil", "floor", "negf", "reciprocal", "round", "sqrt", "rsqrt", "square", "tanh", "erf")
_SHARED = dict.fromkeys(_UNARY, 1) | dict.fromkeys(("add", "sub", "mul", "div", "div_unsigned", "powf"), 2)
ELEMENTWISE = _SHARED | {"fill": 1, "copy": 1, "max": 2, "min": 2, "select": 3}
# The kinds of `linalg.elementwise`, likewise.
KINDS = _SHARED | {"max_signed": 2, "min_signed": 2, "max_unsigned": 2, "min_unsigned": 2, "select": 3}


def input_count(name: str) -> int:
    """Of the op with this mnemonic, or of this kind."""
    return NAMED[name].formula.count(",") + 1 if name in NAMED else (ELEMENTWISE | KINDS).get(name, 1)
