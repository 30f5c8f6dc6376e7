"""Times the public API beside its peers: `make bench`."""
