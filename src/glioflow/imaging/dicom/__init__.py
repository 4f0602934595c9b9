"""DICOM: indexing studies, selecting and decoding series, SEG, RTSTRUCT and DICOMweb.

Paths and headers can identify a patient, so no error message of this package contains either.
"""
