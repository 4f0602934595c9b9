"""Deploying the endpoint to KServe, and verifying it."""
