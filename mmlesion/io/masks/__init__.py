"""Conversion of masks of any format to lesion shapes on the slices of an image.

Each format's module returns ``Segment`` objects, aligned by the mask's geometry. ``labels`` selects
those that are lesions, and ``patches`` splits them into connected components.
"""
