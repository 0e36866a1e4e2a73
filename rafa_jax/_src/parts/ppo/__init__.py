"""The learned actor, its warm start by distillation, and PPO."""
