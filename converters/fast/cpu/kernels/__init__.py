"""The CPU kernels, each with a function that adds its launch to a schedule.

Images are float32 and channels-last. Kernels read and write whole vectors of channels, so the lanes beyond an image's
last channel may hold anything, NaN included, and must never reach a real channel.
"""
