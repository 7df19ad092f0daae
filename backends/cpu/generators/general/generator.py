"""Takes what no other generator does. It chooses its tile as it emits."""

from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.generators.general.emission import emit_general
from qfuse.backends.cpu.generators.interface import Generator
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.targets import Target
from qfuse.transforms.analysis.products import Products


class General(Generator):
    takes_wide_blocks = True
    notes_extremes = True

    def misfit(self, products: Products | None, plan: Plan, target: Target) -> str | None:
        return None

    def emit(self, nest: Nest) -> None:
        emit_general(nest)
