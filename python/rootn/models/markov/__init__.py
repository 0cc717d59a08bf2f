"""Models with a hidden Markov chain: `HMM`, `SwitchingAR` and `MMPP`."""
