"""What is predicted, and how it is scored. Methods reach it as `self.task`."""
