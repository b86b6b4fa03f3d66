"""Devices, and compiling, launching and timing on them."""
