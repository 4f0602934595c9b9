"""Case discovery, quality checks, dataset versioning, splitting and validation."""
