"""Period detection from the lines of the spectrum."""

import numpy as np
from scipy import fft, ndimage, signal

from ranksplit._utils.typing import Array
from ranksplit.linalg.statistics import compute_median, estimate_column_scales

MIN_CYCLE_COUNT = 3
"""With fewer cycles, no majority tells an anomaly from the seasonal pattern."""

_BACKGROUND_BINS = 15  # on each side of a frequency
_MIN_LINE_RATIO = 30.0  # of a line's power to the median power around it
_MAX_LINE_COUNT = 64
_MAX_SENSOR_COUNT = 32
_SENSORS_PER_LINE = 8
_MIN_GAP_RATIO = 10
_MIN_POWER_FRACTION = 1e-3
_OVERSAMPLING = 8
_MIN_CORRELATION_DIP = 0.2
_MIN_RECOVERED_FRACTION = 0.7


def detect_period(values: Array) -> int | None:
    """Return the shortest period of the columns of `values`, or None if there is none."""
    if len(values) < 2 * MIN_CYCLE_COUNT:
        return None
    values = _standardize_sensors(values)
    frequencies, powers = _find_spectral_lines(values)
    if not len(powers):
        return None
    frequencies, powers = _drop_slow_lines(frequencies, powers)
    # The autocorrelation of the lines alone, which trends and noise do not affect.
    lags = np.arange(len(values) // MIN_CYCLE_COUNT + 2)
    correlation = np.zeros(len(lags))
    for frequency, fraction in zip(frequencies, powers / powers.sum(), strict=True):
        correlation += fraction * np.cos(2 * np.pi * frequency * lags)
    dip = 1 - np.minimum.accumulate(correlation)
    is_recovered = 1 - correlation <= (1 - _MIN_RECOVERED_FRACTION) * dip
    peaks = signal.find_peaks(correlation)[0]
    peaks = peaks[is_recovered[peaks] & (dip[peaks] >= _MIN_CORRELATION_DIP)]
    if not len(peaks):
        return None
    # High harmonics add ripples on the way up to the first peak.
    peaks = peaks[peaks < 1.5 * peaks[0]]
    peak = peaks[correlation[peaks].argmax()]
    # A longer cycle, or the error of a frequency, displaces the peak slightly.
    candidates = np.unique(np.round(peak * np.linspace(0.95, 1.05, 151)).astype(int))
    period = min(candidates, key=lambda candidate: _compute_residual_variance(values, candidate))
    return int(period) if MIN_CYCLE_COUNT * period <= len(values) else None


def compute_autocorrelation(values: Array, lag: int) -> float:
    """Return the robust autocorrelation at `lag`, pooled over the columns."""
    values = _standardize_sensors(values)
    first, second = values[lag:], values[:-lag]
    variance = np.sum((first**2 + second**2) / 2, where=first * second != 0)
    return float(np.sum(first * second) / variance) if variance else 0.0


def fold_cycles(values: Array, period: int, fill_value: float = 0) -> Array:
    """Reshape (time, sensors) to (cycles, period, sensors), padding the last cycle."""
    padded = np.pad(values, ((0, -len(values) % period), (0, 0)), constant_values=fill_value)
    return padded.reshape(-1, period, values.shape[1])


def _standardize_sensors(values: Array) -> Array:
    columns = values.T[:: -(-values.shape[1] // _MAX_SENSOR_COUNT)]
    return np.column_stack([_detrend_and_clip(column) for column in columns])


def _detrend_and_clip(column: Array) -> Array:
    """Return unit-variance deviations from a parabola: 0 where missing, and winsorized."""
    times, result = np.flatnonzero(column == column), np.zeros(len(column))
    if len(times) < 2 * MIN_CYCLE_COUNT:
        return result
    observed = column[times] - compute_median(column[times])
    observed = observed / estimate_column_scales(observed[:, None])
    # The quantiles spare the pulses of a sparse pattern, which exceed any multiple of the MAD.
    low, high = np.quantile(observed, [0.01, 0.99], method="nearest")
    observed = observed.clip(min(low, -3), max(high, 3))
    observed -= np.polynomial.Polynomial.fit(times, observed, 2)(times)
    if observed.std() > 1e-9:
        result[times] = observed / observed.std()
    return result


def _find_spectral_lines(values: Array) -> tuple[Array, Array]:
    """Return the frequencies and powers of the peaks that far exceed the spectrum around them."""
    size = 2 * _OVERSAMPLING * fft.next_fast_len(-(-len(values) // 2), real=True)
    taper, powers = signal.windows.tukey(len(values), 0.3), np.zeros(size // 2 + 1)
    min_ratio, line_counts = max(_MIN_LINE_RATIO, 5 * np.log(len(values))), np.zeros(len(powers))
    for column in values.T:
        spectrum = abs(fft.rfft(column * taper, size)) ** 2
        coarse = spectrum[::_OVERSAMPLING]
        # Padding with the maximum makes the median of a decreasing spectrum equal that spectrum.
        padded = np.r_[np.full(_BACKGROUND_BINS, coarse.max()), coarse]
        background = ndimage.median_filter(padded, 2 * _BACKGROUND_BINS + 1, mode="mirror")
        background = background[_BACKGROUND_BINS:].repeat(_OVERSAMPLING)[: len(spectrum)]
        is_line = spectrum > min_ratio * background
        powers += is_line * spectrum
        line_counts += is_line
    # Among many sensors, one has a line by chance.
    powers *= line_counts >= np.count_nonzero(values.any(axis=0)) / _SENSORS_PER_LINE
    peaks = signal.find_peaks(np.r_[powers, 0], distance=2 * _OVERSAMPLING)[0]
    peaks = peaks[peaks / size * len(values) >= MIN_CYCLE_COUNT - 0.5]
    peaks = peaks[np.argsort(-powers[peaks])[:_MAX_LINE_COUNT]]
    return peaks / size, powers[peaks]


def _drop_slow_lines(frequencies: Array, powers: Array) -> tuple[Array, Array]:
    """Drop the lines below a wide gap, such as the year's beside the week's: they are a trend."""
    order = np.argsort(frequencies)
    frequencies, powers = frequencies[order], powers[order]
    is_start = np.r_[True, frequencies[1:] > _MIN_GAP_RATIO * frequencies[:-1]]
    is_start &= powers[::-1].cumsum()[::-1] >= _MIN_POWER_FRACTION * powers.sum()
    start = np.flatnonzero(is_start)[-1]
    return frequencies[start:], powers[start:]


def _compute_residual_variance(values: Array, period: int) -> float:
    """Return the variance around the mean of each phase."""
    counts = np.bincount(np.arange(len(values)) % period)[:, None]
    explained = (fold_cycles(values, period).sum(axis=0) ** 2 / counts).sum()
    return float(((values**2).sum() - explained) / (len(values) - period))
