"""What judges one case: guards, byte comparison and oracles."""
