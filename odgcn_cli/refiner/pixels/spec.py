"""Which backbone a model was fitted with. Light to import, as every model file's reader needs it."""

import msgspec

DEFAULT_BACKBONE = "timm/vit_small_patch14_dinov2.lvd142m"  # facebook/dinov2-small, without transformers
DEFAULT_SIDE = 644
MODULES = ("attribute", "relationship", "spatial")


class BackboneSpec(msgspec.Struct, frozen=True):
    name: str = DEFAULT_BACKBONE  # on the hub, in timm, or a local folder
    side: int = DEFAULT_SIDE  # the image's longer side, as the backbone sees it
    digest: str = ""  # of the weights, which may change under the same name
