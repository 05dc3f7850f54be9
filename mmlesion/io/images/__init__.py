"""Readers of raster images, DICOM files and volume files."""
