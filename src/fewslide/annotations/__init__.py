"""Shapes in and out, always in level-0 pixels."""
