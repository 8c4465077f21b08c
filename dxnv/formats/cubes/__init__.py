"""Data cubes: xarray stores whose grid cells are the rows."""
