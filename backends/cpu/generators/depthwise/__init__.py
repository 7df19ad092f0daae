"""Windows that each channel has to itself."""
