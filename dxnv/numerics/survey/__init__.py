"""What a first pass finds: samples of rows, the columns' scales, and extreme values."""
