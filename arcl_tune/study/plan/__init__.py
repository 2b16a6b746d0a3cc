"""What a study will cost, predicted from a few timed steps."""
