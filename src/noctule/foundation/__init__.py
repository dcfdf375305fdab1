"""What every layer needs: errors, progress, seeds, settings, workers and safe writing."""
