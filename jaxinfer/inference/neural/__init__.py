"""A drift of any form, such as a neural network: its likelihood, and training by it."""
