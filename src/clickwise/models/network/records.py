"""What the network's kernels take. Weights lie in one flat array, and activations in another, row after row."""

from typing import NamedTuple

import numpy as np

from clickwise.kernels.record import Record, f4, i4, i8


class Layer(Record):
    block: i8  # Its place in BLOCKS.
    inputs: i8
    size: i8  # Its units, with padding.
    width: i8  # Of its sums: a size for each gate.
    stride: i8  # From one row of activations to the next. The next four are columns of a row.
    input: i8
    sums: i8
    output: i8
    previous: i8  # A recurrent layer's output at the time step before.
    weights: i8  # Where its parameters start: the input's weights, their bias, and the block's own.
    bias: i8
    own: i8


class NetworkLayout(Record):
    """A row of activations has the scaled features, each layer's output, the previous state, and the blocks' own."""

    features: i8
    stride: i8
    previous: i8
    state_size: i8
    scale: i8  # Where each parameter outside the layers starts, down to `slot_inputs`.
    shift: i8
    direct: i8
    readout: i8
    scalars: i8
    offset: i8
    prior: i8
    examination: i8
    slot_inputs: i8
    skip_column: i8
    multiplied: i8
    mixed: i8
    owner: i8  # The two of KEY_FIELDS that name a sequence, or -1.
    other: i8
    idle: i8


class FlatNetwork(NamedTuple):
    layout: np.ndarray  # one NetworkLayout
    layers: np.ndarray  # Layer
    weights: np.ndarray
    embeddings: np.ndarray  # [row, first layer's width]: what a token adds to the first layer's sums


class Planned(Record):
    """A row of a minibatch. Its state is the mean of `sources` rows from `source` on, or with none its track's."""

    row: i4
    track: i4
    sequence: i4
    place: i4
    source: i4
    sources: i4
    closes: i4  # The step's number of rows on its last row, 0 on its others, and -1 on a row that moves no state.
    now: i4


class Output(Record):
    quality: f4
    logit: f4
    by_quality: f4  # The logit's slopes.
    by_examination: f4


class Workspace(NamedTuple):
    """What one thread needs to run a network."""

    tracks: np.ndarray  # Track
    carried: np.ndarray  # [track, 2, state]: the state, and the sum over a step that is not yet whole
    plan: np.ndarray  # Planned
    time_steps: np.ndarray  # The row at which each starts, and the end of the last.
    activations: np.ndarray
    outputs: np.ndarray  # Output


class Gradients(NamedTuple):
    """The loss's slopes."""

    logits: np.ndarray
    activations: np.ndarray
    weights: np.ndarray
    transposed: np.ndarray  # Room for the weights of one product.
