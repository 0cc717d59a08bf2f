"""Independent samples, and estimators that improve on the MLE when they are small."""
