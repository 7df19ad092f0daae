"""The TensorFlow ops that quantized programs use."""
