"""Learners: what is trained on, and what is remembered."""
