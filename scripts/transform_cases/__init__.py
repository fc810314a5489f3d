"""The messages and the chains of transforms that scripts/transforms puts through the real ones."""
