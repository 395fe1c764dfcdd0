"""How to train a network on prepared rows: the one choice of inputs, scale, time and optimiser."""
