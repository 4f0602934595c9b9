"""Sampling and augmentation that the models share."""
