"""Find the note in each of 64 one-second recordings at 44,100 Hz, with a tuned real FFT."""

import numpy as np

import autotune

RATE, RECORDINGS = 44_100, 64

notes = np.round(440 * 2 ** (np.arange(RECORDINGS) / 12))
sound = np.sin(2 * np.pi * np.outer(notes, np.arange(RATE) / RATE))
sound = (sound + np.random.default_rng(0).normal(0, 3, sound.shape)).astype(np.float32)

(entry,) = autotune.tune("fft", [RATE], dtype="float32", batch=RECORDINGS, budget=3)
print(f"{entry.problem}: {entry.seconds * 1e6:.0f} us as {entry.config['schedule']}")

spectrum = autotune.fft.rfft(sound)  # finds the entry that was just stored
heard = np.abs(spectrum).argmax(axis=1)
assert np.array_equal(heard, notes)
print(f"The notes run from {heard[0]} Hz to {heard[-1]} Hz.")

spectrum[:, 1000:] = 0  # a low-pass filter, and back through the low-overhead call
inverse = autotune.load("fft", RATE, dtype="float32", batch=RECORDINGS, inverse=True, require="exact")
print(f"Filtering leaves {inverse(spectrum).var() / sound.var():.0%} of the power.")
