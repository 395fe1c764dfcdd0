"""Pauli propagation that drops the strings that matter least, and estimates what they held."""
