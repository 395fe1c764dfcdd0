"""Models: shapes, validation and normalisation."""
