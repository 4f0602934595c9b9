"""Defining, executing, scheduling and recording pipeline runs."""
