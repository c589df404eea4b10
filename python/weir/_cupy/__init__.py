"""The parts of `weir.cupy` that derive from CuPy's classes."""
