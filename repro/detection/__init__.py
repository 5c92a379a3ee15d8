"""Using a trained net on images and video."""
