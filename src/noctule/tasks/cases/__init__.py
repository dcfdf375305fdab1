"""What the tasks with one target for each whole case share. It is not a task itself."""
