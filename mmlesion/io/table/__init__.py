"""The lesion table: its schema, file formats, shapes, splits and predictions."""
