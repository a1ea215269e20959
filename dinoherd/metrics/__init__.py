"""The metrics of a run: reports from the workers, their aggregation, and exporters."""
