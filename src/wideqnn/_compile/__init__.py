"""From a circuit to recipes: what to compute for each light cone, on any back end."""
