"""The choice of a backbone and of HKRM's modules. Light to import, as every model file's reader needs it."""

import msgspec

from odgcn_cli.errors import InputError

DEFAULT_BACKBONE = "timm/vit_small_patch14_dinov2.lvd142m"  # facebook/dinov2-small, without transformers
DEFAULT_SIDE = 644  # and the most that is chosen unasked
MODULES = ("attribute", "relationship", "spatial")  # the paper's


def parse_modules(text: str, allowed: tuple[str, ...] = MODULES) -> tuple[str, ...]:
    words = tuple(text.lower().replace(",", " ").split())
    modules = MODULES if words == ("all",) else () if words == ("none",) else words
    if not words or set(modules) - set(allowed):
        raise InputError(f"--modules takes all, none, or some of {','.join(allowed)}; not {text!r}.")
    return modules


class BackboneSpec(msgspec.Struct, frozen=True):
    name: str = DEFAULT_BACKBONE  # on the hub, in timm, or a local folder
    side: int = DEFAULT_SIDE  # the image's longer side, as the backbone sees it
    digest: str = ""  # of the weights, which may change under the same name
    fused_attention: bool = False  # even where it is slower: version 1 was fitted on its rounding
