"""The containers for recordings, and the ways into them from arrays, tables and trajectories."""
