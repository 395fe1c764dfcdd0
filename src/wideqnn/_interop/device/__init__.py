"""The PennyLane devices: tapes with numbers or live tensors in them, run on cached plans."""
