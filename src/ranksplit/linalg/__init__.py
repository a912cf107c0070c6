"""Sketched SVD, factors and robust statistics."""
