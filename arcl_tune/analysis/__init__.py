"""Statistics, tables and the report, computed from the records of a study."""
