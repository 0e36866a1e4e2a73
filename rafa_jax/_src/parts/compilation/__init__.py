"""A slow teacher compiled into a fast policy."""
