"""Data versions as DVC objects, and their remotes."""
