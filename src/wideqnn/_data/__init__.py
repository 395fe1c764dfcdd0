"""Reading tables, and preparing a data set for a network."""
