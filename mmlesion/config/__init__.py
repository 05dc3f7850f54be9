"""Loading, resolving, validating and comparing configs."""
