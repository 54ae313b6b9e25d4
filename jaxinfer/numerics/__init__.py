"""What several parts need: errors of means, lengths of runs, Newton, least squares, Gaussians."""
