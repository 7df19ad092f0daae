"""Attributes that allow a cheaper expansion of an op. Dropping one changes only the last bits of results."""

# On an exponential of float32 numbers that are at most 0, whose results are only weights in sums where another weight
# is 1. So an error counts relative to 1.
SOFTMAX_POWER = "qfuse.softmax_power"
