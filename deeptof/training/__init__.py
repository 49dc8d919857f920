"""The Lightning CycleGAN and its runs."""
