"""Prior boxes."""
