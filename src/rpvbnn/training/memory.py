"""Refuses a fit that cannot fit in memory, before it starts."""

from rpvbnn.errors import InputError

# A scaled copy of the table in float32, the part of it that a fold works on, and that fold's bases.
_BYTES_A_CELL = 9


def check_memory(rows: int, features: int) -> None:
    import psutil

    needed, free = _BYTES_A_CELL * rows * features, psutil.virtual_memory().available
    if needed > free:
        raise InputError(
            f"Fitting {rows:,} × {features:,} needs about {needed / 1e9:,.1f} GB of memory, and "
            f"{free / 1e9:,.1f} GB are free. Leave out rare or constant features, or use a larger "
            "machine."
        )
