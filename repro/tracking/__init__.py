"""Following vehicles through a video, and counting the distinct ones and those that cross a line."""
