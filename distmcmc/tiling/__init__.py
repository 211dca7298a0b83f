"""Index arithmetic of blocks, colours, chunks, tiles and halos, and Dask tasks over chunks."""
