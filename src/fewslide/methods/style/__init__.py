"""Domain adaptation with residual CycleGANs (Matsui et al., npj Digit Med 8, 778, 2025)."""
