"""Checks the proof that a model's samples are independent."""

import numpy as np

import qfuse
from qfuse import ir
from qfuse.api import pipeline
from qfuse.api.loading import entry_function
from qfuse.api.signature import Signature
from qfuse.dialects.func import interface
from qfuse.transforms.shapes.passes_gen import TileSamples
from tests.support.running import assert_same, interpret_stage, load_free


def runs_by_sample(model, batch):
    """Whether the model is tiled along its batch. Either way, it must give what code for this very batch does."""
    batch, signature = batch[:2], Signature.of(entry_function(module := load_free(model)))
    ir.PassManager([TileSamples(few=True)]).run(pipeline.spell_out(module))
    is_tiled = interface.SAMPLES in entry_function(module).attributes
    if signature.misfit((batch.shape,)) is None:
        whole = qfuse.interpret(model, input_shapes=[batch.shape])(batch)
        assert_same(interpret_stage(module, signature, [batch]), [np.asarray(whole)], f"tiled: {is_tiled}", 1e-6)
    else:
        assert not is_tiled
    return is_tiled
