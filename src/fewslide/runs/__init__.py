"""The building blocks of recipes: training a model, and labelling slides with it."""
