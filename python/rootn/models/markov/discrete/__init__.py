"""What `HMM` and `SwitchingAR` share: a chain that takes one step per row."""
