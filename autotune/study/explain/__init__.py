"""Why a kernel is as fast as it is, shown by experiment."""
