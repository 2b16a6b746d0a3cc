"""All that must be known about a GPU: whether training is right on it, and how fast it is.

It needs only torch, torchvision, NumPy and pydantic. Each part prints its Markdown table a row at
a time. A row that fails does not end the others, but the exit status is then 1.
"""
