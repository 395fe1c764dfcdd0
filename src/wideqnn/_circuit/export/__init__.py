"""Circuits in the forms of other tools."""
