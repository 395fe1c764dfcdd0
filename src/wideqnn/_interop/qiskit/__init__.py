"""The parts of the importer of Qiskit circuits."""
