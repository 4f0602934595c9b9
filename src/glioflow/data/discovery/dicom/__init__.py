"""Discovery of cases in DICOM studies. Their paths and identifiers are pseudonymised."""
