"""Qiskit's primitives on our engines. Only `wideqnn.qiskit` loads these, as they import Qiskit."""
