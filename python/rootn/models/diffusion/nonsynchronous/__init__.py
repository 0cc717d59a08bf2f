"""Series that are observed at different times."""
