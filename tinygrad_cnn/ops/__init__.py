"""PyTorch's ops beyond the core's, a family to a file. Where the core has the op, these adapt the arguments to it."""
