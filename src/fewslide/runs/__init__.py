"""A run: its cohort, its plan, and stages that are keyed by their inputs."""
