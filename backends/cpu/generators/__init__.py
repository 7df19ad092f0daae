"""A folder for each way to compute a kernel, all behind `interface.Generator`."""
