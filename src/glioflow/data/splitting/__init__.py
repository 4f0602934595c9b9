"""Assigning patients to the training, validation and test subsets."""
