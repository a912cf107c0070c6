"""The self-contained HTML reports that the commands write."""
