"""Evaluation of models and masks against ground truth."""
