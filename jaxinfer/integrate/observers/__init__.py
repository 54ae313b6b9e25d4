"""What a run keeps, such as samples or tangents. To add one, subclass `base.Observer`."""
