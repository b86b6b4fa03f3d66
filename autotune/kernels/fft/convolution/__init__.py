"""The convolution family: overlap-save from the FFT's passes, and a direct kernel for a few taps."""
