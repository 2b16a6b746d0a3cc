"""Starting or joining Ray, placing runs on its nodes, and driving Tune."""
