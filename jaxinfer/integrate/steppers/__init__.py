"""How the state advances: by a map, by a method for flows, or between kicks of noise."""
