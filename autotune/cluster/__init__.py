"""Tuning and distances on the workers of a Dask cluster."""
