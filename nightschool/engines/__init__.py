"""The inference engines, which turn prompts into samples. `choose_engine` picks among them."""
