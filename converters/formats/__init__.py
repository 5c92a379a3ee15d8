"""Caffe's file formats, read and written."""
