"""A table as LaTeX that fits a paper's page, and needs no package but booktabs."""
