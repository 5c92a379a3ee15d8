"""VGG-16's fully connected layers as the convolutions that SSD and RefineDet use."""

from collections.abc import Mapping, Sequence

from converters.formats import Blob, Weights

REDUCED_FC6 = (1024, 512, 3, 3)


def adapt_to_reduced_net(weights: Weights, shapes: Mapping[str, Sequence[tuple[int, ...]]]) -> Weights:
    """Let the full-size VGG file load into a net with the reduced fc6. `Net` finds this through an entry point."""
    return subsample_fc(weights) if REDUCED_FC6 in shapes.get("fc6", ()) else weights


def subsample_fc(weights: Weights) -> Weights:
    """Keep every fourth unit of fc6 and fc7, and taps 0, 3 and 6 of fc6's 7 x 7.

    fc8 keeps its weights for those units. Other layers, and the weights of any other net, pass unchanged.
    """
    blobs = [blob.values for name in ("fc6", "fc7") for blob in weights.get(name, ()) if blob is not None]
    if [blob.size for blob in blobs] != [4096 * 512 * 7 * 7, 4096, 4096 * 4096, 4096]:
        return weights
    fc6, bias6, fc7, bias7 = blobs
    reduced: Weights = weights | {
        "fc6": [Blob(fc6.reshape(4096, 512, 7, 7)[::4, :, ::3, ::3].copy()), Blob(bias6.ravel()[::4])],
        "fc7": [Blob(fc7.reshape(4096, 4096, 1, 1)[::4, ::4].copy()), Blob(bias7.ravel()[::4])],
    }
    match weights.get("fc8"):
        case [Blob(values=fc8), bias8] if fc8.size % 4096 == 0:
            reduced["fc8"] = [Blob(fc8.reshape(-1, 4096, 1, 1)[:, ::4].copy()), bias8]
    return reduced
