"""Typed settings, presets and the study file."""
