"""Float convolutions with fewer multiplications, by Winograd's method along one axis."""
