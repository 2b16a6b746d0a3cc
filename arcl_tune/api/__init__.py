"""The Python interface: one module for each command, named after it."""
