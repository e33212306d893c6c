"""One fit: its config, folder, lock, selection, resuming and tracking."""
