"""Second-stage heads."""
