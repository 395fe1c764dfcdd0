"""Averages over the initial weights."""
