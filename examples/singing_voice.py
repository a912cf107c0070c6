"""Separate a voice from a song: the accompaniment repeats, so its spectrogram has low rank.

The song is synthetic. For a recording, call `extract_voice` on one channel.
"""

import numpy as np
from scipy.signal import ShortTimeFFT

import ranksplit as rs


def extract_voice(song, sample_rate):
    transform = ShortTimeFFT.from_window("hann", sample_rate, nperseg=512, noverlap=256)
    spectrogram = transform.stft(song)
    result = rs.decompose(abs(spectrogram), method="ialm")
    is_voice = result.sparse > abs(result.low_rank)
    return transform.istft(spectrogram * is_voice, k1=len(song))


sample_rate = 8000
time = np.arange(6 * sample_rate) / sample_rate
chords = np.array([[131, 165, 196, 523], [175, 220, 262, 698]])[(2 * time).astype(int) % 2]
accompaniment = np.sin(2 * np.pi * chords * time[:, None]).sum(axis=1)
pitch = 600 + 250 * np.sin(1.3 * time) + 15 * np.sin(35 * time)
voice = sum(np.sin(2 * np.pi * k * np.cumsum(pitch) / sample_rate) / k for k in (1, 2, 3))

estimate = extract_voice(accompaniment + voice, sample_rate)
for name, signal in (("song", accompaniment + voice), ("estimate", estimate)):
    decibels = 10 * np.log10(np.sum(voice**2) / np.sum((signal - voice) ** 2))
    print(f"signal-to-distortion ratio of the voice in the {name}: {decibels:.1f} dB")
