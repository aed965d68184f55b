"""Reasons to doubt a slide's prediction. docs/flags.md gives the rules."""
