"""Kernels and dispatch as a C project, for programs without Python."""
