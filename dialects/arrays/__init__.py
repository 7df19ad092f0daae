"""NumPy-style arrays whose operations build mhlo ops on static shapes."""
