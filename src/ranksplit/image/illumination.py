"""Shadow and highlight removal for aligned images of one subject."""

import numpy as np
from numpy.typing import ArrayLike

from ranksplit._utils.typing import Progress
from ranksplit.decomposition import Decomposition, decompose
from ranksplit.image.pixels import get_stack_channels


def remove_illumination(
    stack: ArrayLike,
    *,
    method: str = "ialm",
    lam: float | None = None,
    progress: Progress | bool | None = None,
) -> Decomposition:
    """Separate diffuse shading from shadows and highlights in aligned images.

    Images of a diffuse surface under distant light span about nine dimensions; cast shadows and
    specular highlights are sparse outliers.

    Parameters
    ----------
    stack : array_like
        (n, H, W) or (n, H, W, channels), with n >= 3. Alpha is omitted from the result.
    method, lam, progress
        As in `decompose`. A smaller `lam` removes more.

    Returns
    -------
    Decomposition
        In the units of `stack`: `low_rank` holds the images without shadows and highlights, and
        `sparse` the removed components.
    """
    colors = get_stack_channels(stack)
    if len(colors) < 3:
        raise ValueError(f"stack has length {len(colors)}; expected at least 3 images")
    colors = colors if np.ndim(stack) == 4 else colors[..., 0]
    values = colors.astype(np.result_type(colors, np.float32), copy=False)
    # tol=1e-3 is below the quantization error of 8-bit images.
    return decompose(values, method=method, lam=lam, tol=1e-3, progress=progress)
