"""The time axis: which labels are the time, and how far apart the rows are."""
