"""What all trainers share: batching, checkpoints and the training loop."""
