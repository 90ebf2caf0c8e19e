"""Vision-language models, as language models whose prompts hold tokens that stand for images."""
