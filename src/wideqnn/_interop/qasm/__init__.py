"""A reader for OpenQASM 2 and 3. It runs no code and opens no other file."""
