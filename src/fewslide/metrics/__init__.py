"""Dice, AP, FID and their uncertainty."""
