"""Observer studies: the single-ring study of TOF, and the brain study of synthetic TOF."""
