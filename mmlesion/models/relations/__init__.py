"""Cross-view relation modules, and the linking of detections between views."""
