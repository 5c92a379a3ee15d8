"""The page of BDIG-Net's Table 1, which lists the anchors and needs no training."""

from converters.layers import prior_sizes
from repro.families import NETS, recipe_of
from repro.text import markdown_table


def anchors_page() -> str:
    """Return the Markdown page that lists the anchors of each prediction layer."""
    net = NETS["setting-r"].build("setting-r", recipe_of("setting-r", "paper"), 1, training=False)
    scales = {
        layer.name: f"{layer.norm_param.scale_filler.value:g}" for layer in net.layer if layer.type == "Normalize"
    }
    rows = []
    for layer in (layer for layer in net.layer if layer.type == "PriorBox"):
        param, sizes = layer.prior_box_param, prior_sizes(layer.prior_box_param)
        ratios = ", ".join(f"{width / height:.3g}" for width, height in sizes)
        pixels = ", ".join(f"{width:.0f}x{height:.0f}" for width, height in sizes)
        name, scale = layer.bottom[0].removesuffix("_norm"), scales.get(layer.bottom[0], "none")
        rows.append([name, f"{param.step:g}", f"{param.min_size[0]:g}", ratios, pixels, scale])
    header = ["layer", "stride", "size", "ratios (width / height)", "anchors in pixels", "Normalize scale"]
    source = (
        "The anchors of Setting-R and of every BDIG-Net row, read from [its prototxt](../prototxt/setting-r/"
        "deploy.prototxt). They are those of the authors' released nets, and the same in every profile."
    )
    return f"# BDIG-Net Table 1: anchors\n\n{source}\n\n{markdown_table(header, rows)}\n"
