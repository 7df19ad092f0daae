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
    if choice < 7:
        return text[:start] + random.choice(_ODD) + text[end:]
    # A token of the same sort often still parses, and so reaches the verifier.
    alike = [token[0] for token in tokens if token[0][0] == text[start] or (token[0] + text[start]).isdigit()]
    return text[:start] + random.choice(alike) + text[end:]
