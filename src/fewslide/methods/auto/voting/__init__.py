"""How `auto` trains the voting detector, which is for large objects."""
