"""Formatting numbers, durations and byte counts for people."""

from collections.abc import Sequence


def format_number(value: float) -> str:
    """Format with three significant digits, or as an integer from 100 up."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def duration(seconds: float) -> str:
    scale, unit = (1, "s") if seconds >= 0.9995 else (1e3, "ms") if seconds >= 0.9995e-3 else (1e6, "us")
    return f"{format_number(seconds * scale)} {unit}"


def durations(times: Sequence[float]) -> list[str]:
    """Format the times of a table's column, all in the unit that suits the shortest."""
    unit = duration(min(times, default=0)).split()[1]
    return [f"{format_number(seconds * {'s': 1, 'ms': 1e3, 'us': 1e6}[unit])} {unit}" for seconds in times]


def format_bytes(size: float) -> str:
    """Format a number of bytes, in powers of 1,024."""
    power = min(3, max(0, int(size).bit_length() - 1) // 10)
    return f"{format_number(size / 1024**power)} {('bytes', 'KB', 'MB', 'GB')[power]}"
