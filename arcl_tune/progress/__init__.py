"""Live progress on standard error, read from the records."""
