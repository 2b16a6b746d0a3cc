"""Regularisers: penalties that are added to any learner's loss."""
