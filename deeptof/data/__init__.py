"""Cohorts: simulating them, pairing them and feeding them to training."""
