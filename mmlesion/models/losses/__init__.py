"""Classification and shape losses."""
