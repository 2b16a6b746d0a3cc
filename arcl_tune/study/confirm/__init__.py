"""The sweep that confirms a study: its best trials again, on fresh seeds and the test split."""
