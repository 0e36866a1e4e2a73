"""Algorithms that train a policy: distillation, PPO, policy iteration and DDPG."""
