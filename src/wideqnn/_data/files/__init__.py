"""Table files of every format, as columns that keep their types."""
