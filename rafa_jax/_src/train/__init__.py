"""The one training loop, and what feeds it: batches, episodes, optimisers and checkpoints."""
