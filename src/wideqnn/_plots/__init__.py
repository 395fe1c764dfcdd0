"""The drawing behind `wideqnn.plots` and the report."""
