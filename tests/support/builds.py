"""Counts compiles."""

from qfuse.api import compiler
from qfuse.api.loading import entry_function
from qfuse.api.signature import Signature


def count_builds(monkeypatch):
    """A list that gets the capacity of each function that is compiled, or 0 for one of static shapes."""
    capacities, build = [], compiler.build

    def counted(module, *arguments):
        capacities.append(Signature.of(entry_function(module)).capacity)
        return build(module, *arguments)

    monkeypatch.setattr(compiler, "build", counted)
    return capacities
