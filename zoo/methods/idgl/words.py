"""Documents as IDGL's nodes: word vectors, a BiLSTM, and one node for all uses of a word."""

import torch
from torch import Tensor, nn

from datamodules.segments import offsets
from zoo.layers.dropout import dropout
from zoo.layers.precision import recur
from zoo.methods.idgl.buckets import Nodes, padded, take

_SLACK = 1024  # padded tokens that cost about as much as one more call of an LSTM


class WordEncoder(nn.Module):
    """E = word vectors and H = BiLSTM(E), each with one dropout mask for a whole document."""

    vectors: Tensor

    def __init__(self, words: int, channels: int, frozen: Tensor | None, width: int) -> None:
        super().__init__()
        if frozen is None:  # of unit length: longer ones would take many steps to turn
            self.vectors = nn.Parameter(torch.randn(words, channels) / channels**0.5)
        else:  # the spec has them, and the checkpoint has the spec
            self.register_buffer("vectors", frozen, persistent=False)
        channels = self.vectors.size(1)
        # Packed sequences miss the fused CPU kernel, and run several times slower. So each
        # direction reads its own copy of a document, with the padding last, where it does no harm.
        self.forwards = nn.LSTM(channels, width - width // 2, batch_first=True)
        self.backwards = nn.LSTM(channels, width // 2, batch_first=True)

    def forward(self, words: Tensor, ptr: Tensor, p: float) -> tuple[Tensor, Tensor]:
        """Shapes: words [N], ptr [G + 1] -> E [N, D], H [N, width]."""
        sizes = ptr.diff()
        owner = torch.repeat_interleave(sizes)
        e = self._dropped(self.vectors.index_select(0, words), owner, len(sizes), p)
        mirror = (ptr[:-1] + ptr[1:] - 1)[owner] - torch.arange(len(owner), device=ptr.device)
        ahead, back, place, done = [], [], torch.empty_like(owner), 0
        for _, index, real in padded(ptr, sizes, _SLACK):
            ahead.append(recur(self.forwards, take(e, index)).flatten(0, 1))
            back.append(recur(self.backwards, take(e, mirror[index])).flatten(0, 1))
            place[index[real]] = done + real.flatten().nonzero()[:, 0]
            done += real.numel()
        first = torch.cat(ahead).index_select(0, place)
        second = torch.cat(back).index_select(0, place[mirror])
        return e, self._dropped(torch.cat([first, second], dim=1), owner, len(sizes), p)

    def _dropped(self, x: Tensor, owner: Tensor, documents: int, p: float) -> Tensor:
        if not (p and self.training):
            return x
        return x * dropout(x.new_ones(documents, x.size(1)), p, True).index_select(0, owner)


def merge_repeats(
    words: Tensor, e: Tensor, h: Tensor, ptr: Tensor, anchors: Tensor | None
) -> Nodes:
    """Make one node of all uses of a word in a document.

    They have the same row of E, and so the same row and column in L0 and A(1). They therefore
    receive the same message, have the same hidden layer, and stay alike in every refinement. What
    they send counts only through the sum of their rows of H.
    """
    owner, span = torch.repeat_interleave(ptr.diff()), int(words.max()) + 1
    keys, node, count = (owner * span + words).unique(return_inverse=True, return_counts=True)
    tokens = torch.arange(len(words), device=words.device)
    first = keys.scatter_reduce(0, node, tokens, "amin", include_self=False)
    signal = e.new_zeros(len(keys), h.size(1)).index_add_(0, node, h.to(e.dtype)) / count[:, None]
    bounds = offsets((keys // span).bincount())
    if anchors is not None:
        anchors = node[anchors].bincount(minlength=len(keys))
    return Nodes(e.index_select(0, first), signal, count, bounds, anchors)
