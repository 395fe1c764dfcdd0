"""Whether a circuit is worth training, and what to change."""
