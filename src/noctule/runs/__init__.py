"""Running a task, and what a run keeps on disk: its model, its results and its report."""
