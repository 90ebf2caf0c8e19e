"""Running untrusted work in other processes, under limits on time and memory."""
