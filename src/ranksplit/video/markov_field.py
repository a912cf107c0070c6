"""Inference in a binary Markov random field on the pixel grid."""

import numpy as np

from ranksplit._utils.typing import Array
from ranksplit.backends.jit import kernel


@kernel
def compute_couplings(planes: Array, strength: float, contrast: float) -> Array:
    """The cost (2, h, w) of a label change from the left and the upper neighbor of each pixel.

    It is `strength` in flat areas, and half of that across a color difference of `contrast`.
    """
    channel_count, height, width = planes.shape
    couplings = np.zeros((2, height, width), np.float32)
    for axis in range(2):
        out, offset = couplings[axis].ravel(), width if axis else 1
        for channel in range(channel_count):
            values, scale = planes[channel].ravel(), np.float32((4 if channel else 1) / contrast**2)
            following, target = values[offset:], out[offset:]
            for i in range(target.size):
                target[i] += scale * (following[i] - values[i]) ** 2
        for i in range(out.size):
            out[i] = np.float32(strength) / (np.float32(1) + out[i])
    return couplings


@kernel
def propagate_beliefs(evidence: Array, couplings: Array, sweep_count: int) -> Array:
    """The log odds of each pixel given all `evidence` (h, w), by min-sum belief propagation.

    With two labels, a message is the sender's belief clipped to the coupling. Rows and columns are
    solved exactly in turn, each with the other's messages as evidence.
    """
    height, width = evidence.shape
    total, transposed = np.empty_like(evidence), np.empty((width, height), np.float32)
    row_couplings = np.empty_like(transposed)
    _transpose_image(couplings[0], row_couplings)
    vertical, horizontal = np.zeros_like(evidence), np.empty_like(transposed)
    for _ in range(sweep_count):
        _add_image(vertical, evidence)
        _transpose_image(vertical, transposed)
        _pass_messages(transposed, row_couplings, horizontal)
        _transpose_image(horizontal, total)
        _add_image(total, evidence)
        _pass_messages(total, couplings[1], vertical)
    _add_image(total, vertical)
    return total


@kernel
def _add_image(target: Array, source: Array) -> None:
    out, values = target.ravel(), source.ravel()
    for i in range(out.size):
        out[i] += values[i]


@kernel
def _transpose_image(source: Array, target: Array) -> None:
    """In strips of 16 rows, which stay in cache."""
    height, width = source.shape
    for top in range(0, height, 16):
        strip = source[top : top + 16]
        for x in range(width):
            out = target[x][top:]
            for y in range(len(strip)):
                out[y] = strip[y, x]


@kernel
def _pass_messages(evidence: Array, couplings: Array, messages: Array) -> None:
    """Store the sum of the messages from above and from below in `messages`."""
    height, width = evidence.shape
    upward = np.zeros(width, np.float32)
    for x in range(width):
        messages[0, x] = 0
    for y in range(1, height):
        sender, incoming, limit, out = evidence[y - 1], messages[y - 1], couplings[y], messages[y]
        for x in range(width):
            belief = sender[x] + incoming[x]
            belief = belief if belief < limit[x] else limit[x]
            out[x] = belief if belief > -limit[x] else -limit[x]
    for y in range(height - 1, 0, -1):
        sender, limit, out = evidence[y], couplings[y], messages[y - 1]
        for x in range(width):
            belief = sender[x] + upward[x]
            belief = belief if belief < limit[x] else limit[x]
            upward[x] = belief if belief > -limit[x] else -limit[x]
            out[x] += upward[x]
