"""Operations on whole stores: import, open, generate, save, load, inspect and predict."""
