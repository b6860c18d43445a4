"""The learning algorithms: how each acts, what it stores, and when and how it updates."""
