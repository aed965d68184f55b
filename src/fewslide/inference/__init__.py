"""The tiled predictor, and scoring with it."""
