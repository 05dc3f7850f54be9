"""Model files, checkpoints and run records, with their migrations. Records need no torch."""
