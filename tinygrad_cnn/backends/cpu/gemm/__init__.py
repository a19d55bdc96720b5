"""General matrix multiplication (GEMM), which also computes the three passes of convolution."""
