"""What a function computes: types, operands, steps and programs."""
