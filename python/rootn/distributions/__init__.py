"""The implementation of `rn.dist`. Tools skip a directory named `dist`."""
