"""The tensor engine: a light cone as a network of dense tensors, contracted along a tree."""
