"""The `tuned/` format, and dispatch over it."""
