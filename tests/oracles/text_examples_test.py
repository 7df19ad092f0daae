"""The examples for text."""

import runpy
from pathlib import Path

import numpy as np

from tests.support.onnx_builder import Graph

EXAMPLES = Path(__file__).parents[2] / "examples" / "text"


def test_a_sentence_is_nearest_to_its_answer():
    texts = "How do I bake bread?", "Knead the dough, and put it in the oven.", "The stock market fell."
    question, answer, other = runpy.run_path(EXAMPLES / "embed.py")["embed"](texts)
    assert question @ answer > 0.4 > 0.1 > question @ other


def test_generation_remembers_its_tokens(tmp_path):
    """The next token is the sum of all so far, modulo 10."""
    g = Graph()
    tokens, past = g.input([1, "n"], np.int64), g.input([1, "past"], np.int64)
    seen = g.Concat(past, tokens, axis=1)
    logits = g.Gather(np.eye(10, dtype=np.float32), g.Mod(g.ReduceSum(seen, [1]), np.int64(10)))
    model = g.model(logits, seen)
    names = {tokens: "input_ids", past: "past_key_values.0", seen: "present.0"}
    for port in (*model.graph.input, *model.graph.output):
        port.name = names.get(port.name, port.name)
    for ports in (side for node in model.graph.node for side in (node.input, node.output)):
        ports[:] = [names.get(name, name) for name in ports]
    (path := tmp_path / "model.onnx").write_bytes(model.SerializeToString())
    example = runpy.run_path(EXAMPLES / "generate.py")
    assert list(example["generate"](example["load"](str(path)), [1, 2], 4)) == [3, 6, 2, 4]
