"""The study folder: its records, run identity, and who may write to it."""
