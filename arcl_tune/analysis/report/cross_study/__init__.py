"""The page of a report on several studies."""
