"""Co-registration, brain extraction and pose alignment of raw scans."""
