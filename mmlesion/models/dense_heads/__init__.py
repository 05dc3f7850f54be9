"""Dense detection heads."""
