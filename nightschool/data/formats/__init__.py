"""Reading the rows of CSV, JSON, Excel and Parquet files."""
