"""What recipes are made of: training a model, and labelling slides with it."""
