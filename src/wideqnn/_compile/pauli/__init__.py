"""The Pauli engine: a sparse tensor network, compiled to a graph of multiply-adds."""
