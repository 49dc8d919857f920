"""PET DICOM: finding a series, stacking its slices, its SUV, and writing a derived series."""
