"""One live case: its steps, its history, and what a purchase could do to it."""
