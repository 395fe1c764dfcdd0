"""The Pauli tape: a sparse tensor network compiled to a straight-line program."""
