"""Verbs on whole stores: open, generate, save, load, inspect and write predictions."""
