"""Each method, with all that it alone uses. Start at its `method.py`."""
