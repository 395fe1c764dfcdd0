"""Samples of circuits that are too wide or too noisy for a whole state, by trajectories."""
