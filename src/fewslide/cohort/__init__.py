"""A study's slides with their labels, and the checks that keep test slides out of training."""
