"""Greedy generation with a language model whose key-value cache stays inside the compiled model.

usage: python generate.py MODEL.onnx TOKENIZER.json PROMPT

It needs the `tokenizers` package, from 1.0 on. `optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M FOLDER`
writes both files.
"""

import sys
from collections.abc import Iterator, Sequence

import numpy as np
import onnx
from tokenizers import Tokenizer

import qfuse

NEW_TOKENS = 40


def load(path: str) -> qfuse.Model:
    outputs = [port.name for port in onnx.load(path, load_external_data=False).graph.output]
    caches = {name.replace("present", "past_key_values"): name for name in outputs if name.startswith("present")}
    return qfuse.compile(path, state=caches)


def generate(model: qfuse.Model, prompt: Sequence[int], count: int) -> Iterator[int]:
    model.reset()
    tokens, seen = list(prompt), 0
    for _ in range(count):
        positions, seen = np.arange(seen, seen + len(tokens))[None], seen + len(tokens)
        known = dict(input_ids=np.array([tokens]), attention_mask=np.ones((1, seen), np.int64), position_ids=positions)
        logits = model(**{port.name: known[port.name] for port in model.inputs})
        tokens = [int(logits[0, -1].argmax())]
        yield tokens[0]


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    tokenizer = Tokenizer.from_file(sys.argv[2]).compile()
    prompt = tokenizer.encode(sys.argv[3]).ids
    print(tokenizer.decode([*prompt, *generate(load(sys.argv[1]), prompt, NEW_TOKENS)]))
