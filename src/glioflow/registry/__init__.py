"""Registration, lookup and download of model versions in the MLflow model registry."""
