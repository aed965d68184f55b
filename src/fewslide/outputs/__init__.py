"""The folders that the commands write."""
