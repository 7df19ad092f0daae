"""What planning, layout and emission ask of a generator. Nothing else depends on which one it is."""

from qfuse.backends.cpu.codegen.nest import Nest
from qfuse.backends.cpu.planning.plan import Plan
from qfuse.backends.cpu.targets import Dot, Target
from qfuse.transforms.analysis.products import Products


class Generator:
    # Whether it needs activations with their zero point removed. Others fold any offset into their bias.
    needs_exact_encoding = False
    # Whether it reads the channels of its activations along its last reduced loop, and not along its lanes.
    sums_channels = False
    # Whether it is worth storing even a few channels in a block for it.
    wants_blocks = False
    # Whether it loads the channels of a pixel a cache line at a time. Its inputs then have wide blocks, or none.
    wants_lines = False
    # Whether it can read and write tensors in wide blocks.
    takes_wide_blocks = False
    # Whether it serves `kernel.note_extremes`. It must use `emit_once`, and never store a result that it then corrects.
    notes_extremes = False
    # The issue slots that one step of its dot product takes.
    slots_for_a_step: float = 1

    def offer(self, products: Products, dot: Dot, target: Target, small: bool) -> Plan | None:
        """Before layout: a plan without a tile, if it takes the kernel. `dot` is the best that fits its numbers."""
        return None

    def misfit(self, products: Products | None, plan: Plan, target: Target) -> str | None:
        """Why it cannot emit the kernel by this plan, with the operands as they now lie. Planning asks this last."""
        dot = next((dot for dot in target.dots if dot.name == plan.dot), None)
        if products and dot and products.activation.is_stored_as(dot.activation):
            return None
        return f"no dot product of the target '{target.name}' takes its activations"

    def may_cut(self, products: Products, loop: int) -> bool:
        """Whether a band along this loop gives the same bits, and is about as cheap as its share of the whole."""
        return True

    def tile(self, products: Products, plan: Plan, target: Target, small: bool) -> Plan:
        """The plan with its cheapest register tile and loop order."""
        return plan

    def scratch_bytes(self, products: Products, plan: Plan, target: Target) -> int:
        return 0

    def least_image(self, plan: Plan) -> int:
        """The fewest rows and columns that it takes. A smaller image of free sizes gets a plain contraction."""
        return 0

    def emit(self, nest: Nest) -> None:
        raise NotImplementedError
