"""Validating a data version with Great Expectations."""
