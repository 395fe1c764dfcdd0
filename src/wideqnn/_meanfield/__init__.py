"""Mixtures of circuits as interacting particles (Cohen, 2024)."""
