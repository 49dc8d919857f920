"""Scoring volumes against a reference, whatever made them."""
