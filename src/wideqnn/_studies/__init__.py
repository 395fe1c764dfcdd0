"""Numerical studies that write tables and plots."""
