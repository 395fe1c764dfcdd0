"""Training on bit strings."""
