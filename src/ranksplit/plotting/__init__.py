"""Matplotlib figures and notebook output, built from plain arrays and values.

Matplotlib and Pillow are imported on first use.
"""

from ranksplit.plotting.figures import plot_alignment, plot_decomposition, plot_frame
from ranksplit.plotting.notebook import MAX_NOTEBOOK_ENTRIES, render_notebook_html
from ranksplit.plotting.parts import Parts

__all__ = [
    "MAX_NOTEBOOK_ENTRIES",
    "Parts",
    "plot_alignment",
    "plot_decomposition",
    "plot_frame",
    "render_notebook_html",
]
