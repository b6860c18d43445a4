"""Published reference scores, with their sources."""
