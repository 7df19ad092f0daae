"""What the shape ops mean."""

import numpy as np

from qfuse.dialects.semantics import Semantics
from qfuse.dialects.shape import ops_gen as shape

SEMANTICS = Semantics()
SEMANTICS.plain({shape.ShapeOfOp: np.shape, shape.NumElementsOp: np.prod})
