"""Executing the pipeline in subprocesses, in containers or on Kubeflow."""
