"""Where the model zoo and the other large test inputs are: $QFUSE_SHARED, or `shared` beside the checkout."""

import os
from pathlib import Path

SHARED = Path(os.environ.get("QFUSE_SHARED") or Path(__file__).resolve().parents[3] / "shared")
