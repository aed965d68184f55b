"""Generated cohorts for the demo and the tests. They prove plumbing, not accuracy."""
