"""NumPy-style arrays whose operations build mhlo ops."""
