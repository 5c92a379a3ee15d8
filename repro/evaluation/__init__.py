"""Scores for detections, by each data set's protocol."""
