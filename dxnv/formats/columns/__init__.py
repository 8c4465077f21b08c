"""What a table's values mean: each column's role, type and encoding as features."""
