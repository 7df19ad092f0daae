"""Makes a quantized model of a float one. `quantize.py` has the steps, and docs/quantizing.md the method."""
