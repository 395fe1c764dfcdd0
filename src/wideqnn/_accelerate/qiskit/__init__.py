"""The models of Qiskit Machine Learning, with their primitives replaced."""
