"""The B2 network: inputs, layers and training loop."""
