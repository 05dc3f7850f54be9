"""CT: slices and scans in Hounsfield units."""
