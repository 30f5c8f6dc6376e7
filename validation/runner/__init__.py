"""Campaigns: batches of cases on worker processes."""
