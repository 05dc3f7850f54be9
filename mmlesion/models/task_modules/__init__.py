"""Assigners, coders, proposal clustering and postprocessing."""
