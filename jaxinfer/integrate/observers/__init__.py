"""What a run keeps: samples, tangents, averages, events, returns."""
