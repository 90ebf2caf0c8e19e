"""A run's report: metrics.json, the plots, the model card and the HTML page."""
