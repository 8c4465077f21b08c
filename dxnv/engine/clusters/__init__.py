"""Starting, joining and checking dask clusters, and jobs that outlive their client."""
