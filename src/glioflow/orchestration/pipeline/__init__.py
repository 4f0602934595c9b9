"""The KFP pipeline definition and its components."""
