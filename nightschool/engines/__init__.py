"""The inference engines, which turn prompts into samples. `factory` chooses among them."""
