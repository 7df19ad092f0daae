from qfuse.tools.tblgen.passes import Pass, Passes
from qfuse.tools.tblgen.source import Module

SPEC = Passes("Passes of the toy dialect.", [Pass("toy-simplify", "Cancel flips.", Module("toy.simplify").simplify)])
