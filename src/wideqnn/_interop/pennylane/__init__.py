"""The parts of the importer of PennyLane QNodes."""
