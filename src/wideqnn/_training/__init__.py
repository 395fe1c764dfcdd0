"""Training real models, and their linearisation."""
