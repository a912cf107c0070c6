"""Remove clutter from complex radar or ultrasound echoes, to reveal a faint moving target."""

import numpy as np

import ranksplit as rs

rng = np.random.default_rng(0)


def sample_complex_normal(*shape):
    return rng.normal(size=shape) + 1j * rng.normal(size=shape)


pulses = np.arange(100)
drift = np.exp(2j * np.pi * np.outer(pulses, [0, 0.004, -0.007]))
clutter = 10 * drift @ sample_complex_normal(3, 200)  # (pulses, range cells)
track = 30 + pulses  # the target's cell at each pulse
received = clutter + 0.05 * sample_complex_normal(100, 200)
received[pulses, track] += np.exp(2j * np.pi * 0.2 * pulses)

result = rs.decompose(received)

detected_cells = abs(result.sparse).argmax(axis=1)
peak_cells = abs(received).argmax(axis=1)
print(f"clutter of rank {result.rank}")
for name, cells in (("input", peak_cells), ("sparse part", detected_cells)):
    print(f"target is the peak of the {name} in {sum(cells == track)} of 100 pulses")
