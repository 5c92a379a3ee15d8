"""VGG-16 and ResNet-50: their layers, their ImageNet weights, and narrow versions of them."""
