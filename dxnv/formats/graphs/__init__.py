"""Graph files: edge lists, TUDataset collections and SMILES."""
