"""Decompose a table, array or stack in a file, and write the results as files."""

from ranksplit.tables.pipeline import FORMATS, OUTPUTS, split_file

__all__ = ["FORMATS", "OUTPUTS", "split_file"]
