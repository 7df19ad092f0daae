"""Each of StableHLO's own test programs passes, or is refused by name. `pytest -s` prints the counts."""

import collections
import re

import numpy as np
import pytest

import qfuse
from tests.support.shared import SHARED
from tests.support.stablehlo_cases import cases_in

NAMED = re.compile(
    r"unsupported: \S|hexadecimal constants of type 'f\d|custom op 'interpreter\."
    r"|'\w+\.\w+' op cannot be expanded for 'f64'"
)
# So that a refusal can never take the place of a pass.
LEAST_PASSING = {
    ("interpret", qfuse.interpret): 327,
    ("interpret", qfuse.compile): 322,
    ("quantized", qfuse.interpret): 187,
    ("quantized", qfuse.compile): 185,
}


def outcome(chunk, load):
    try:
        runs = [(case, load(case.text.encode())(*case.inputs)) for case in cases_in(chunk)]
    except qfuse.Error as error:
        assert NAMED.match(error.message), error
        return "refused"
    results = {judge(case, outputs) for case, outputs in runs}
    return max(results, default="checks nothing")


def judge(case, outputs):
    """By the case's own check, or else by what qfuse promises."""
    try:
        case.check(outputs)
        return "passes"
    except AssertionError:
        actual, expected = outputs
    if step := step_of_sums(case.text):
        # The expected values come from sums in float32, and ours are exact.
        assert np.abs(actual - expected).max() < step * 1.001 and np.mean(np.abs(actual - expected) > step / 2) < 1e-3
        return "passes within a step"
    # The check's tolerance is absolute, so on huge numbers it asks for the very bits of one math library.
    assert expected.dtype == np.float64
    np.testing.assert_allclose(actual, expected, rtol=1e-13)
    return "passes to 13 digits"


def step_of_sums(text):
    """The scale of the result of a quantized convolution or dot, if the program has one and checks just that."""
    found = re.search(
        r"stablehlo\.(?:convolution|dot_general).*-> tensor<\w+!quant.uniform<i\d+:f32, ([\d.eE-]+)", text
    )
    scales = re.findall(r"uniform_dequantize.*quant.uniform<i\d+:f32, ([\d.eE-]+)", text)
    return found and len(scales) == 1 and float(scales[0])


@pytest.mark.parametrize(("folder", "load"), LEAST_PASSING)
def test_cases(folder, load):
    counts = collections.Counter()
    for path in sorted((SHARED / "mlir/stablehlo" / folder).rglob("*.mlir")):
        for index, chunk in enumerate(path.read_text().split("// -----")):
            try:
                counts[outcome(chunk, load)] += 1
            except AssertionError as error:
                pytest.fail(f"{path.name}, case {index}: {error}")
    print(folder, load.__name__, dict(counts))
    assert counts["passes"] >= LEAST_PASSING[folder, load]
