"""What cubes and rasters share: cells as rows, and the cells that labels lie in."""
