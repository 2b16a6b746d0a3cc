"""The statistics of a report on several studies."""
