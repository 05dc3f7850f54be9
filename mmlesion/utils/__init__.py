"""Helpers for scripts that use mmlesion through MMDetection's own entry points."""

from mmlesion.utils.registration import register_all_modules

__all__ = ["register_all_modules"]
