"""The environments that episodes are played in, and what holds them to their limits."""
