"""Values, derivatives, states and kernels of a planned circuit, on any back end."""
