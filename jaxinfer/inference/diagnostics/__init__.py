"""Whether an inferred model is any good: its residuals and its simulations."""
