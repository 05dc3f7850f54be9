"""Inference with a trained model on files and arrays."""
