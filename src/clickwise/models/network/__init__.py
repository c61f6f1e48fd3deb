"""The network, and the blocks that it is made of."""
