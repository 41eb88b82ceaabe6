"""History: a bounded archive of every signal on disk."""
