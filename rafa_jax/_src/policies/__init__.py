"""Rules that choose the next purchase."""
