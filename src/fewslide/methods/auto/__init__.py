"""The default method, `auto`: self-training with a network and ridge experts as the teacher."""
