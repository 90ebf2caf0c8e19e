"""What makes a stage stale that DVC cannot see by itself."""
