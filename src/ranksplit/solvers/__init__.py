"""Iterative solvers. They hold only small matrices; data-sized arrays are stored in blocks."""
