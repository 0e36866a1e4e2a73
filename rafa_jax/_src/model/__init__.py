"""A trained model on the host, around the pure episode.

`model.py` is the public `Model`, and `fitted.py` what it is made of. `case/` is one live case, and `calibration/` what
sets the alarm and keeps the promises. `storage.py` writes and reads a folder, through `encoding.py` and `registry.py`.
`export/` writes a program that needs only JAX. `format_1/` serves the models that the first releases stored.
"""
