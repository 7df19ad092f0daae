"""What the bufferization ops mean."""

import numpy as np

from qfuse.dialects.bufferization import ops_gen as bufferization
from qfuse.dialects.memref.semantics import copy
from qfuse.dialects.semantics import Semantics

SEMANTICS = Semantics()
SEMANTICS.plain({bufferization.ToTensorOp: np.array})
SEMANTICS.of(bufferization.MaterializeInDestinationOp)(copy)
