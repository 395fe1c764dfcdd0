"""Data sets: bundled ones, and tables as people save them."""
