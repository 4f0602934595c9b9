"""The only package that opens MLflow, its database or its REST API."""
