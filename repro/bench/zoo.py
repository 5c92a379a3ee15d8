"""Other people's nets that the benchmark knows. Their files are not part of this project, so users bring them."""

import hashlib
from pathlib import Path
from typing import NamedTuple

from repro.errors import ReproError


class Known(NamedTuple):
    title: str
    repository: str  # on GitHub
    commit: str
    path: str

    @property
    def url(self) -> str:
        return f"https://github.com/{self.repository}/blob/{self.commit}/{self.path}"


# By the start of each prototxt's SHA-256.
ZOO = {
    "c7ba9b2b84ffb0a0": Known("AlexNet", "everpeace/caffe", "91cb3b5e6fff", "models/bvlc_alexnet/deploy.prototxt"),
    "c6a7030803fd8e45": Known("GoogLeNet", "hszhao/PSPNet", "88d0b3ee8082", "models/bvlc_googlenet/deploy.prototxt"),
    "2f8fb64f68c6bcda": Known(
        "ResNet-50", "KaimingHe/deep-residual-networks", "a7026cb6d478", "prototxt/ResNet-50-deploy.prototxt"
    ),
    "d041bfb2ab4b32fd": Known(
        "SqueezeNet 1.1", "forresti/SqueezeNet", "51147dc06816", "SqueezeNet_v1.1/deploy.prototxt"
    ),
    "8e6a26b8f2c7cf7a": Known("MobileNet v1", "shicai/MobileNet-Caffe", "a0b0c46152e6", "mobilenet_deploy.prototxt"),
    "06a0820a5edc6d2c": Known("MobileNet v2", "shicai/MobileNet-Caffe", "a0b0c46152e6", "mobilenet_v2_deploy.prototxt"),
    "d2d93df9e05dd168": Known(
        "RFB-320",
        "Linzaer/Ultra-Light-Fast-Generic-Face-Detector-1MB",
        "dffdddda9794",
        "caffe/model/RFB-320/RFB-320.prototxt",
    ),
    "268e657eebac6d90": Known(
        "yoloface-500k", "dog-qiuqiu/MobileNet-Yolo", "86c05bfc4e50", "yoloface-500k/v2/yoloface-500k-v2.prototxt"
    ),
}


def identify(path: Path) -> Known | None:
    """Recognise a prototxt by its content, whatever its name and line endings."""
    content = path.read_bytes()
    digests = (hashlib.sha256(text).hexdigest()[:16] for text in (content, content.replace(b"\r\n", b"\n")))
    return next((ZOO[digest] for digest in digests if digest in ZOO), None)


def find_zoo(folder: Path) -> list[Path]:
    """Return one file for each known net that lies anywhere in the folder."""
    found = {identify(path): path for path in sorted(folder.rglob("*.prototxt")) if path.is_file()}
    if not (paths := [found[known] for known in ZOO.values() if known in found]):
        titles = ", ".join(known.title for known in ZOO.values())
        raise ReproError(f"{folder}: holds none of the known nets ({titles}); time any other with --net FILE")
    return paths
