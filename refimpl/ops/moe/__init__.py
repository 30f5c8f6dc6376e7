"""The routing of a mixture of experts."""
