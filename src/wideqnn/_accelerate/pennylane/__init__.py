"""A QNode that is traced once, and runs on the device where it cannot be."""
