"""`wq.accelerate`: stand-ins for PennyLane's and Qiskit's models that run on these engines."""
