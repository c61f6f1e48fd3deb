"""Training and prediction on a Ray cluster, with the kernels that one machine uses. See docs/scaling.md."""
