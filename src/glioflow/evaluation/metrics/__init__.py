"""Segmentation metrics for one case."""
