"""Circuits, angle expressions and observables."""
