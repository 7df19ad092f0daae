"""qfuse-opt, with the toy dialect and its pass beside qfuse's own."""

import sys

from qfuse.dialects.registry import DIALECTS
from qfuse.tools.opt.main import main
from qfuse.tools.opt.registry import PASSES
from toy import ops_gen, passes_gen

if __name__ == "__main__":
    sys.exit(main(sys.argv[1:], [*DIALECTS, ops_gen.DIALECT], [*PASSES, *passes_gen.PASSES]))
