"""Fit calibrations and predictors."""
