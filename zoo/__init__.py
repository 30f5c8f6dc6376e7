"""Real models, built or downloaded, and checked against a peer and for equal bits. It is not part of the wheel."""
