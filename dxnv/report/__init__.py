"""A run's report: its figures, and the page that shows them. Start with `report.py`."""
