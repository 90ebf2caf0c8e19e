"""What every layer uses: errors, hashes, records, the console and the workspace's paths."""
