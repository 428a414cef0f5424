"""The HTTP API's routes and response models."""
