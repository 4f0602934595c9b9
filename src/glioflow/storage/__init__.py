"""The state: its artifacts, documents, keys, locks and lease."""
