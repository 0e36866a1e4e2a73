"""Features that are other models' predictions: how they are recognised, pooled and bought."""
