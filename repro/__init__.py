"""BDIG-Net and GANet: their nets, data sets, training and tables."""
