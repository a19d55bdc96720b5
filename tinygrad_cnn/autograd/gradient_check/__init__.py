"""The implementation of `gradcheck` and `gradgradcheck`."""
