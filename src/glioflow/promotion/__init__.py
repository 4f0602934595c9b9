"""The gate, promotion, rollback and their audit log."""
