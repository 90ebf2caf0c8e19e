"""Driving Prefect, which runs the graph, keeps its history and schedules it."""
