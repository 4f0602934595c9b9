"""HTML reports, text tables and metric files."""
