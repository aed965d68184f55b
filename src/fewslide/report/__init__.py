"""Figures, pictures of predictions, and pages."""
