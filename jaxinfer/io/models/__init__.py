"""Users' files that hold a model."""
