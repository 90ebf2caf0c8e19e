"""The other engines that sampling.py times, each in a process of its own."""
