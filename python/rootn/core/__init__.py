"""What every model shares: parameters, the contrast, its maximisation, and the estimate."""
