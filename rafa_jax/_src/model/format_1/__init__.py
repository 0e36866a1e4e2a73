"""Models of format 1. `classes.upgraded` reads their parts, and `rows.fitted_agent` runs those that hold rows."""
