"""Keep the band of speech in a WAV file, and draw its spectrogram: `python examples/spectrogram.py in.wav out.png`."""

import sys

import numpy as np
import scipy.io.wavfile
import scipy.signal
from matplotlib.figure import Figure

import autotune

FRAME, HOP = 400, 160

rate, samples = scipy.io.wavfile.read(sys.argv[1])
sound = samples.reshape(len(samples), -1).mean(axis=1, dtype=np.float32)

taps = scipy.signal.firwin(511, [300, 3400], pass_zero=False, fs=rate).astype(np.float32)
speech = autotune.signal.fftconvolve(sound, taps, mode="same")
power = autotune.signal.stft(speech, FRAME, HOP, window=scipy.signal.get_window("hann", FRAME), power=2)
print(f"The strongest frequency is {power.sum(axis=1).argmax() * rate / FRAME:.0f} Hz.")

axes = Figure(figsize=(10, 4), layout="constrained").subplots()
decibels = 10 * np.log10(np.maximum(power / (power.max() or 1), 1e-8))
image = axes.imshow(decibels, origin="lower", aspect="auto", extent=(0, len(sound) / rate, 0, rate / 2))
axes.set(xlabel="seconds", ylabel="Hz")
axes.figure.colorbar(image, label="dB")
axes.figure.savefig(sys.argv[2])
