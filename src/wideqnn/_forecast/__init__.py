"""The trained network as a Gaussian process."""
