"""Turn brain PET without time of flight into TOF-like PET, and measure what that gains."""

__version__ = "0.1.0"
