"""Table containers: delimited text, Parquet and data frames."""
