"""Building blocks that several methods share. Internal: not part of the public interface."""
