"""Multi-state models for panels: a continuous-time chain that is seen at irregular times."""
