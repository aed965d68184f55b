"""The live model, which learns from each mark at once, and the choice of where to mark next."""
