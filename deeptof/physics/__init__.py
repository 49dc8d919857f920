"""Projection, acquisition and reconstruction."""
