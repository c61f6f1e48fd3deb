"""A network's starting weights, and which of them may move."""

import numpy as np

from clickwise.kernels.scalar import FEATURE_UNIT
from clickwise.kernels.simd import aligned
from clickwise.models.config import NetworkConfig
from clickwise.models.network.parameters import BIAS, GRU, PRIOR_GAIN, SKIP, Shape, wire
from clickwise.models.network.stage import Network
from clickwise.training.examples import Examples
from clickwise.training.regression import log_odds

SCALING_ROWS = 8192
TOP_REACH = 0.9
# Shares of the learning rate.
DIRECT_SPEED, POSITION_SPEED = 0.3, 5
# A GRU's units start out remembering for 1 to so many steps (Tallec and Ollivier 2018).
LONGEST_MEMORY = 16


def _columns(layer: np.void, units: int) -> np.ndarray:
    """Which of a layer's sums are not padding."""
    return np.flatnonzero(np.arange(layer["fan"]) % layer["size"] < units)


def _matrices(network: Network) -> list[tuple[np.ndarray, int]]:
    """The places of each matrix's weights, without padding, and the number of inputs that it has."""
    head, shape, found = network.net.head[0], network.shape, []
    inputs = shape.features
    for layer, (kind, units) in zip(network.net.layers, shape.layers, strict=True):
        columns = _columns(layer, units)
        parts = [("weights", inputs)] + [("recurrent", units)] * (kind in ("rnn", "gru"))
        found += [(layer[name] + np.add.outer(np.arange(rows) * layer["fan"], columns), rows) for name, rows in parts]
        # A network with a skip connection reads out every layer, and any other its last.
        if kind != "linear" and (shape.skip_column >= 0 or layer == network.net.layers[-1]):
            found.append((head["readout"] + layer["output"] - head["outputs"] + np.arange(units), units))
        inputs = units
    return found


def freedoms(network: Network) -> tuple[np.ndarray, np.ndarray]:
    """Each weight's share of the learning rate, and whether L2 applies to it."""
    head, shape = network.net.head[0], network.shape
    speeds, penalised = aligned(len(network.net.weights)), aligned(len(network.net.weights))
    for places, _ in _matrices(network):
        speeds[places] = penalised[places] = 1
    for layer, (_, units) in zip(network.net.layers, shape.layers, strict=True):
        columns = _columns(layer, units)
        for name in ["bias"] + ["recurrent_bias"] * int(layer["kind"] == GRU):
            speeds[layer[name] + columns] = 1
    if shape.skip_column >= 0:
        direct = slice(head["direct"], head["direct"] + shape.features)
        speeds[direct], penalised[direct] = DIRECT_SPEED, 1
    speeds[head["scalars"] + np.array([BIAS, SKIP, PRIOR_GAIN])] = 1
    if shape.position == "mixed":
        by_slot = speeds[head["slot_inputs"] :].reshape(shape.slots, -1)
        by_slot[:, _columns(network.net.layers[0], shape.layers[0][1])] = 1
    for name in {"multiplied": ("offset", "reach"), "added": ("offset",)}.get(shape.position, ()):
        speeds[head[name] : head[name] + shape.slots] = POSITION_SPEED
    return speeds, penalised


def initial_network(data: Examples, shape: Shape, config: NetworkConfig, random: np.random.Generator) -> Network:
    """It starts as the LR where it has the LR's score, and else as the position prior."""
    network = Network(shape, *wire(shape)[2:])
    head, weights = network.net.head[0], network.net.weights

    def part(name: str, size: int) -> np.ndarray:
        return weights[head[name] : head[name] + size]

    rows = np.flatnonzero(data.train)
    x = data.batch.x[rows[:: len(rows) // SCALING_ROWS + 1] if len(rows) else [0]].astype(np.float32)
    low, spread = (
        (x.mean(axis=0), x.std(axis=0)) if config.scaling == "standard" else (x.min(axis=0), np.ptp(x, axis=0))
    )
    # A feature that hardly varied in training must not swamp the others when it does, and a constant one is left out.
    scale = (spread > 0) / np.maximum(spread, FEATURE_UNIT / 8)
    part("scale", shape.features)[:], part("shift", shape.features)[:] = scale, -low * scale
    for places, inputs in _matrices(network):
        gain = 0.1 if places.ndim == 1 and shape.skip_column >= 0 else 0 if shape.layers[0][0] == "linear" else 1
        weights[places] = random.uniform(-gain, gain, places.shape) / np.sqrt(inputs)
    for layer, (kind, units) in zip(network.net.layers, shape.layers, strict=True):
        if kind == "gru":
            weights[layer["bias"] + layer["size"] :][:units] = np.linspace(0, np.log(LONGEST_MEMORY), units)
    if shape.layers[0][0] == "linear":
        part("readout", 1)[:] = 1
    clicks, impressions = (column.sum(where=data.train, dtype=np.float64) for column in data.labels.T)
    tops, scalars = data.priors[data.layout.top_slots], part("scalars", 3)
    if shape.skip_column >= 0:
        scalars[SKIP] = 1
    else:
        scalars[BIAS] = log_odds((clicks + 0.5) / (impressions + 1) if shape.position == "mixed" else data.priors[0])
    if shape.position == "multiplied":
        part("reach", shape.slots)[:] = log_odds(TOP_REACH * np.minimum(data.priors / tops, 1))
        scalars[BIAS] -= np.log(TOP_REACH)
    elif shape.position == "added":
        plain = (data.priors - data.priors[0]) / max(np.ptp(data.priors), 1e-9)
        part("prior", shape.slots)[:] = plain if config.prior == "ctr" else log_odds(data.priors) - log_odds(tops)
        scalars[PRIOR_GAIN] = 1
    return network
