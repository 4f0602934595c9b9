"""The five-class patch classifier."""
