"""A model as an operation of JAX and of its compiler, XLA."""
