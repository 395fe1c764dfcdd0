"""Qiskit, PennyLane and OpenQASM. Each framework is imported on use."""
