"""The `[network]` settings of each style of network. What a user states wins over them."""

ZHANG = {"dense": (13,), "activation": "tanh", "hidden": 13, "unfold": 3, "position": "mixed", "optimizer": "sgd"}
ZHANG |= {"scaling": "min_max", "rate": 0.02, "l2": 1e-6, "epochs": 3}
BING = {"dense": (30,), "activation": "sigmoid", "position": "added", "scaling": "min_max", "rate": 0.01}
STYLES = {"standard": {}, "zhang": ZHANG, "zhang-lr": ZHANG, "bing": BING, "deep": {"dense": (64, 32, 32)}}
