"""One fit of samples in memory. `core.py` is the estimator, and the rest prepares its sums."""
