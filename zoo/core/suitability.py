"""Hold what a method says that it reads against what the data has."""

import logging

from pytorch_lightning.utilities import rank_zero_only

from datamodules import Spec
from datamodules.errors import require

log = logging.getLogger(__name__)


def require_readable(name: str, spec: Spec, pretrains: bool, reads_tokens: bool) -> None:
    require(
        pretrains or "few_shot" not in spec,
        f"FewShot pretrains without labels, which {name} cannot. Use AgentGFM.",
    )
    require(
        reads_tokens or "tokens" not in spec,
        f"{name} cannot read words. Use IDGL, or GraphFiles on the same table.",
    )


@rank_zero_only
def note_unused_edges(name: str, spec: Spec, weights: bool | None, features: bool | None) -> None:
    """Say what the edges carry that a method declares it does not read."""
    carried = {
        "weights": spec["has_edge_weights"] and weights is False,
        "features": spec["num_edge_features"] and features is False,
    }
    if unused := [kind for kind, ignored in carried.items() if ignored]:
        users = "GSSC and GPS" if "features" in unused else "GCN, SAGE and IDGL, among others,"
        log.warning(
            "%s does not use the edge %s. %s do.", name, " or the edge ".join(unused), users
        )
