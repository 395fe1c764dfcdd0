"""Averages at any depth, from a random choice of the doubled network's Pauli paths."""
