"""How far a fit allows for each fault of a recording, and what it leaves unexplained."""
