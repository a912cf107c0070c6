"""Memory and disk limits for splitting a file."""

import math
from dataclasses import dataclass
from pathlib import Path

from ranksplit._utils.sizes import format_bytes
from ranksplit.decomposition.outliers import MAX_OUTLIER_COUNT
from ranksplit.decomposition.outputs import check_free_space
from ranksplit.io.data_files import STREAMED_FORMATS
from ranksplit.io.dataset import Dataset
from ranksplit.storage import Storage
from ranksplit.tables.outputs import FULL_SIZE_OUTPUTS, get_output_dtype

_BYTES_PER_BLOCK_ENTRY = 200  # including temporaries
_BYTES_PER_OUTLIER = 400  # while the outliers are sorted and formatted
_BYTES_PER_COLUMN = 180  # one row, and the column statistics
_UNSTREAMED_COPY_COUNT = 3  # copies of an output, in a format that is written in one call


@dataclass(frozen=True)
class MemoryBudget:
    """A memory limit, and the sizes that follow from it."""

    byte_count: float

    @property
    def max_outliers(self) -> int:
        return min(MAX_OUTLIER_COUNT, max(int(self.byte_count / _BYTES_PER_OUTLIER), 100))

    def can_list_rows(self, row_count: int) -> bool:
        return _BYTES_PER_OUTLIER * row_count <= self.byte_count

    def get_block_size(self, storage: Storage) -> int:
        """Return the number of entries per block in a pass over the data."""
        return int(min(storage.max_block_size, self.byte_count / _BYTES_PER_BLOCK_ENTRY))

    def check_allocation(self, byte_count: int) -> None:
        """Raise ValueError if a reader may not load `byte_count` bytes at once."""
        if byte_count > self.byte_count:
            raise ValueError(
                f"it {self._describe_shortage(byte_count)}, or convert it to .npy, or to Zarr or "
                "HDF5 in small chunks, which are read block by block"
            )

    def check_outputs(self, dataset: Dataset, outputs: set[str], directory: Path) -> None:
        """Raise an error before the decomposition if `outputs` could not be written after it."""
        shape, format = dataset.values.shape, dataset.output_format.name
        array_bytes = math.prod(shape) * get_output_dtype(dataset).itemsize
        array_count = len(outputs.intersection(FULL_SIZE_OUTPUTS))
        write_bytes = _UNSTREAMED_COPY_COUNT * array_bytes
        if array_count and format not in STREAMED_FORMATS and write_bytes > self.byte_count:
            shortage = self._describe_shortage(write_bytes)
            raise MemoryError(f"writing {format} {shortage}, or use `format=npy`, zarr or h5")
        row_bytes = _BYTES_PER_COLUMN * math.prod(shape[1:])
        if outputs & {"outliers", "rows", "report"} and row_bytes > self.byte_count:
            raise MemoryError(
                f"listing outliers {self._describe_shortage(row_bytes)}, "
                "or omit outliers, rows and report from `outputs`"
            )
        if "rows" in outputs and not self.can_list_rows(shape[0]):
            shortage = self._describe_shortage(_BYTES_PER_OUTLIER * shape[0])
            raise MemoryError(f"listing rows {shortage}, or omit rows from `outputs`")
        if array_count and format == "tiff":
            array_count += 1  # frames are first spooled to a temporary file in `directory`
        text_expansion = 2.5 if format in ("csv", "tsv") else 1
        check_free_space(directory, array_count * text_expansion * array_bytes)

    def _describe_shortage(self, byte_count: float) -> str:
        return (
            f"needs {format_bytes(byte_count)} of memory, but the limit is "
            f"{format_bytes(self.byte_count)}; increase `memory_limit`"
        )
