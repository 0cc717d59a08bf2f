"""Linear Gaussian systems with hidden states, as formulas for the Kalman kernel."""
