"""Settings, the slide table, classes, and splits by case."""
