"""Normal random effects, for any family whose likelihood is a sum over groups."""
