"""The blocks that a network may have. Importing one lists it, and makes the kernels' cache follow its file."""

from clickwise.kernels.switch import switch
from clickwise.models.network.block import Block
from clickwise.models.network.dense import LINEAR, RELU, SIGMOID, TANH  # noqa: F401
from clickwise.models.network.gru import GRU  # noqa: F401
from clickwise.models.network.rnn import RNN  # noqa: F401

BLOCKS = {block.name: block for block in list(globals().values()) if isinstance(block, Block)}
block_forward = switch([block.forward for block in BLOCKS.values()])
block_backward = switch([block.backward for block in BLOCKS.values()])
