"""Out-of-distribution detection from partial observations."""
