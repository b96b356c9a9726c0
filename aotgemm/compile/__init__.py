"""From variants to cubins and their headers."""
