"""Scoring volumes against TOF references. Nothing here knows what made a volume."""
