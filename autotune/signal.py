"""Convolution and the short-time Fourier transform on your device, for arrays of NumPy, CuPy, PyOpenCL and PyTorch."""

from autotune.runtime.convolution import correlate, fftconvolve
from autotune.runtime.stft import istft, stft

__all__ = ["correlate", "fftconvolve", "istft", "stft"]
