"""What a campaign found, as reports and failure bundles."""
