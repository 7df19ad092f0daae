"""Counts compiles."""

from qfuse.api import compiler
from qfuse.api.loading import entry_function
from qfuse.api.signature import Signature


def count_builds(monkeypatch):
    """A list that gets the names of the unknowns of each function that is compiled."""
    builds, build = [], compiler.build

    def counted(module, *arguments):
        builds.append(" ".join(getattr(Signature.of(entry_function(module)).unknowns, "typical", ())))
        return build(module, *arguments)

    monkeypatch.setattr(compiler, "build", counted)
    return builds
