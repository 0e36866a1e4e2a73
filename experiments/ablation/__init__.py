"""The ablations and Table 1 of the robust-acquisition paper."""
