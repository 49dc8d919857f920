"""Applying a model to a study."""
