"""The `[network]` settings of each style of network. What a user states wins over them.

Neither paper gives a learning rate, nor Ling a layer size. docs/methods.md says how ours were chosen.
"""

from typing import Any

ZHANG = {"dense": (13,), "activation": "tanh", "hidden": 13, "unfold": 3, "position": "mixed", "optimizer": "sgd"}
ZHANG |= {"scaling": "min_max", "rate": 0.03, "l2": 0.003, "epochs": 3}
STYLES: dict[str, dict[str, Any]] = {
    "standard": {"rate": 0.004},
    "zhang": ZHANG,
    "zhang-lr": ZHANG | {"rate": 0.06, "l2": 0.001},
    "bing": {"dense": (30,), "activation": "sigmoid", "position": "added", "scaling": "min_max", "rate": 0.003},
    "tabular": {"dense": (128, 64), "rate": 0.015},
    "deep": {"dense": (64, 32, 32)},
}
# For these styles, the rate and the penalty above are only where a grid search starts.
ZHANG_STYLES = ("zhang", "zhang-lr")
