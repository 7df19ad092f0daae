"""A TOSA program with a wrong size, attribute or type is refused with a located error, or else runs correctly."""

import re

import numpy as np
import pytest

import qfuse
from qfuse.transforms.legalize.tosa.passes_gen import TosaValidate
from qfuse.transforms.legalize.tosa.stage import PASSES
from tests.support.running import assert_same
from tests.support.tosa_cases import CASES, program_of
from tests.support.tosa_programs import evaluate

ROUNDS = 40
ELEMENTS = ["i1", "i8", "ui8", "i16", "i32", "i64", "f32", "index"]
NUMBERS = ["-2", "-1", "0", "1", "2", "3", "7"]


def one_op(program, result):
    """The text of a program that computes only this result, from arguments and constants."""
    kept, pending = set(), [result]
    while pending:
        value = pending.pop()
        kept.add(value.owner)
        pending += getattr(value.owner, "operands", ())
    return program.text([result], kept)


def mutated(text, rng):
    kind = rng.integers(3)
    if kind == 0:
        places = list(re.finditer(r"(?<=[ <\[])-?\d+(?=[,>\]]| :)", text))
        place = places[rng.integers(len(places))] if places else None
        return text[: place.start()] + rng.choice(NUMBERS) + text[place.end() :] if place else text
    # A type changes wherever it stands, or else the parser would be the one to object.
    old = rng.choice(re.findall(r"tensor<\w+>", text))
    *sizes, element = re.split(r"(?<=\d)x", old[7:-1])
    if kind == 1:
        return (
            text.replace(f"{element}>", f"{rng.choice(ELEMENTS)}>")
            if rng.integers(2)
            else text.replace(old, f"tensor<{'x'.join([*sizes, rng.choice(ELEMENTS)])}>")
        )
    position = rng.integers(len(sizes) + 1)
    sizes[position : position + 1] = rng.choice(NUMBERS[2:], rng.integers(2)).tolist()
    return text.replace(old, f"tensor<{'x'.join([*sizes, element])}>")


@pytest.mark.parametrize("case", CASES)
def test_mutated_programs_are_refused_or_right(case):
    program, rng, refused = program_of(case), np.random.default_rng(0), 0
    for _ in range(ROUNDS):
        text = mutated(one_op(program, program.results[rng.integers(len(program.results))]), rng)
        try:
            model = qfuse.interpret(text.encode())
            inputs = [rng.integers(0, 2, spec.shape).astype(spec.dtype) for spec in model.inputs]
            lowered = evaluate(text, inputs, PASSES)
            assert_same(lowered, [model(*inputs)], text)
            evaluate(text, inputs, [TosaValidate(strict_op_spec_alignment=True)])
        except qfuse.Error as error:
            assert error.location.line, text
            refused += 1
    assert refused
