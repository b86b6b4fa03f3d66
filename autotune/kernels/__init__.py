"""Families of kernels: their problems, parameter spaces, plans and references."""
