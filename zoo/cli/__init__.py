"""The commands. Internal: the public interface is `python -m zoo`."""
