"""The PyTorch engine, which runs a transformers model in this process."""
