"""Necks and slice fusion."""
