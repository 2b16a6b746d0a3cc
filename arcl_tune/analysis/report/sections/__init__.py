"""Each module turns the records into one section of the page."""
