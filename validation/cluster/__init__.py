"""A campaign on a Dask cluster. Only `connection` touches Dask. docs/cluster.md is the guide."""
