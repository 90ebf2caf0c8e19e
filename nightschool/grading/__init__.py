"""Deciding whether a response is right. Each grader has a file or a folder of its name."""
