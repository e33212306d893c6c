"""Run folders and what goes into them. Internal: not part of the public interface."""
