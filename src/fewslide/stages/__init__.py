"""The cache of finished work, and spreading work over a cluster."""
