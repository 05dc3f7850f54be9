"""Hooks for checkpoints, progress and the schedule."""
