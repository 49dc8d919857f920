"""Digital heads with FDG-like uptake."""
