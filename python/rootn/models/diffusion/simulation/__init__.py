"""Sample paths: exact where the distribution of a step is known, and in fine steps elsewhere."""
