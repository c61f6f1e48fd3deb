"""What compiled kernels are built from."""
