"""A network's starting weights: as its parameters declare them, and for the scaling and the head from the examples."""

import numpy as np

from clickwise.kernels.scalar import FEATURE_UNIT
from clickwise.models.config import NetworkConfig
from clickwise.models.network.head import BIAS, PRIOR_GAIN, SKIP
from clickwise.models.network.layout import Shape, lay_out, parameters_of
from clickwise.models.network.stage import Network
from clickwise.training.examples import Examples
from clickwise.training.regression import log_odds

SCALING_ROWS = 8192
TOP_EXAMINATION = 0.9


def initial_network(data: Examples, shape: Shape, config: NetworkConfig, random: np.random.Generator) -> Network:
    """It starts as the LR where it has the LR's score, and else as the position prior."""
    flat, parameters = lay_out(shape), parameters_of(shape)
    weights = {name: parameter.view(flat.weights) for name, parameter in parameters.items()}
    for depth in range(len(shape.layers)):
        for name in (name for name in parameters if name.startswith(f"{depth}.")):
            gain, sizes = parameters[name].gain, parameters[name].shape
            drawn = None if gain is None else random.uniform(-gain, gain, sizes) / np.sqrt(sizes[0])
            weights[name][:] = parameters[name].start if drawn is None else drawn
    rows = np.flatnonzero(data.train)
    x = data.batch.x[rows[:: len(rows) // SCALING_ROWS + 1] if len(rows) else [0]].astype(np.float32)
    low, spread = (
        (x.mean(axis=0), x.std(axis=0)) if config.scaling == "standard" else (x.min(axis=0), np.ptp(x, axis=0))
    )
    # A feature that hardly varied in training must not swamp the others when it does, and a constant one is left out.
    scale = (spread > 0) / np.maximum(spread, FEATURE_UNIT / 8)
    weights["scale"][:], weights["shift"][:] = scale, -low * scale
    clicks, impressions = (column.sum(where=data.train, dtype=np.float64) for column in data.labels.T)
    tops, scalars = data.priors[data.layout.top_slots], weights["scalars"]
    if shape.skip_column >= 0:
        scalars[SKIP] = 1
    else:
        scalars[BIAS] = log_odds((clicks + 0.5) / (impressions + 1) if shape.position == "mixed" else data.priors[0])
    if shape.position == "multiplied":
        weights["examination"][:] = log_odds(TOP_EXAMINATION * np.minimum(data.priors / tops, 1))
        scalars[BIAS] -= np.log(TOP_EXAMINATION)
    elif shape.position == "added":
        plain = (data.priors - data.priors[0]) / max(np.ptp(data.priors), 1e-9)
        weights["prior"][:] = plain if config.prior == "ctr" else log_odds(data.priors) - log_odds(tops)
        scalars[PRIOR_GAIN] = 1
    return Network(shape, flat.weights, flat.embeddings)
