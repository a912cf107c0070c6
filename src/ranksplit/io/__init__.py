"""File readers and writers.

Messages quote parameters in backticks, as `name` or `name=value`. The command line prints them as
its flags.
"""
