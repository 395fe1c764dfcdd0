"""Whole quantum states, and what is computed from them."""
