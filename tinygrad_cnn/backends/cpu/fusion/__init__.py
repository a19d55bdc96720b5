"""Compiling elementwise NumPy code into kernels that make one pass over memory."""
