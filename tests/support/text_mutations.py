"""Breaks MLIR text at random."""

import re

_TOKEN = re.compile(r'"[^"\n]*"|[%^@#!]?[\w.]+|\S')
_ODD = ["0", "-1", "99999999999999999999999", "?", "*", "i1", "i0", "f32", "index", "none", "tensor<*xf32>", "[]", "{}"]
_ODD += [
    "tensor<i8>",
    "memref<0xi8>",
    "unit",
    '"x"',
    "%0#1",
    "^bb0",
    "()",
    "1.5",
    "array<i32: 1, 0>",
    "\x00",
    "é",
    "\n",
]
_TYPE = re.compile(r"(?:tensor|memref)<[^<>]*>|\b(?:[if][0-9]+|index)\b")
_TYPES = ["i1", "f64", "index", "tensor<i8>", "tensor<*xf32>", "tensor<?xf32>", "tensor<0x2xi32>", "memref<*xi8>"]
_TYPES += ["memref<3x?x1xf32>", "vector<2xi32>", "none", "tensor<1xnone>", "tensor<1x!quant.uniform<i8:f32, 1.0>>"]


def _replace_type(text, random):
    """Changes a type everywhere, so that values and their uses still agree."""
    return text.replace(random.choice(_TYPE.findall(text) or ["("]), random.choice(_TYPES))


def mutate(text, random):
    """Cuts the text short, or drops, repeats or replaces a token or a line."""
    tokens = list(_TOKEN.finditer(text))
    start, end = random.choice(tokens).span()
    choice = random.randrange(12)
    if choice == 0:
        return text[: random.randrange(len(text))]
    if choice == 1:
        lines = text.split("\n")
        index = random.randrange(len(lines))
        lines[index : index + 1] = random.sample(lines, random.randrange(2)) + [lines[index]] * random.randrange(2)
        return "\n".join(lines)
    if choice == 2:
        return text[:start] + text[min(end + random.randrange(12), len(text)) :]
    if choice == 3:
        return text[:end] + random.choice(["", ", "]) + text[start:]
    if choice in (4, 5):
        return _replace_type(text, random)
    if choice < 8:
        return text[:start] + random.choice(_ODD) + text[end:]
    # A token of the same sort often still parses, and so reaches the verifier.
    old = random.choice([token for token in tokens if token[0][-1].isalnum()] or tokens)
    alike = {token[0] for token in tokens if token[0][0] == old[0][0] or (token[0][0] + old[0][0]).isdigit()}
    new = random.choice(sorted(alike - {old[0]}) or _ODD)
    return text.replace(old[0], new) if choice == 8 else text[: old.start()] + new + text[old.end() :]
