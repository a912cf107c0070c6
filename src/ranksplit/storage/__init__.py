"""Storage: where the large arrays of a decomposition are, and how a pass reaches their blocks.

A pass calls one function on every block of rows and sums its small results. The function may modify
only its own block, so a pass can also run on another machine or be replayed from a checkpoint.
"""

from ranksplit.storage.blocks import Block, Blocks
from ranksplit.storage.dask_arrays import is_dask_array, persist_arrays, wrap_as_dask
from ranksplit.storage.memory import Fill, Storage
from ranksplit.storage.selection import ResourceRequirements, get_scratch_directory, select_storage

__all__ = [
    "Block",
    "Blocks",
    "Fill",
    "ResourceRequirements",
    "Storage",
    "get_scratch_directory",
    "is_dask_array",
    "persist_arrays",
    "select_storage",
    "wrap_as_dask",
]
