"""The hardware that runs recipes. `protocol.py` says what a back end provides."""
