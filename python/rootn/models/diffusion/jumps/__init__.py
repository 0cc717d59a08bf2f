"""Models whose paths may jump."""
