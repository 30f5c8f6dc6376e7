"""Language models: checkpoints, the decoder, its cache, sampling and receipts."""
