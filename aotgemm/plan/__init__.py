"""Decides which variants to compile for each op and helper of a spec. It starts in variants.py."""
