"""What users call: `train`, `update`, `load`, and a model's `predict` and `evaluate`."""
