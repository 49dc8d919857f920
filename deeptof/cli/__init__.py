"""The `deeptof` command and its configuration."""
