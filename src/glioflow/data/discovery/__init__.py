"""Discovery of cases in a user's files. Nothing here writes to the artifact store."""
