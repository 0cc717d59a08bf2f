"""The sigma-point filter for several hidden states, and its check by particles."""
