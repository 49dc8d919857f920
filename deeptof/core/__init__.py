"""The values that every layer shares: volumes, studies, scanners, sinograms and errors."""
