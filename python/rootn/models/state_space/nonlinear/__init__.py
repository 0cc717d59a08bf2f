"""The filters for models that are not linear and Gaussian."""
