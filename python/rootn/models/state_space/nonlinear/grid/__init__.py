"""The grid filter, for one hidden state."""
