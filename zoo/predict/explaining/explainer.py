"""Find the reasons for a fitted model's predictions."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from datamodules.cache import read_only
from datamodules.chemistry.codes import holds_molecules
from datamodules.graph import GraphData
from datamodules.progress import progress
from zoo.core.method import Method
from zoo.predict.explaining import ablation, parts, surroundings
from zoo.predict.explaining.columns import stand_ins, user_columns
from zoo.predict.explaining.parts import Part
from zoo.predict.explaining.scene import Scene
from zoo.predict.explaining.trees import Contributions
from zoo.tasks.task import Task

_MOST_ATOMS = 200


class Reasons(NamedTuple):
    """One item's `parts` and their `effects` [P, T], in a graph of `edges` [2, E] and `names`.

    `own` are the nodes that the item consists of, which are none for a whole graph.
    """

    parts: list[Part]
    effects: Tensor
    edges: Tensor
    names: Sequence[str]
    own: list[int]


def scores(task: Task, logits: Tensor, answer: Tensor) -> Tensor:
    """Return what is explained: each target's value, or the log-odds of the `answer` [T].

    Unlike a probability, those still move when the model is sure. Shapes: [..., C] -> [..., T].
    """
    if task.kind == "regression":
        return task.truth(logits)
    if task.kind == "multilabel":
        return logits * (2 * answer - 1)
    return logits[..., answer] - logits.index_fill(-1, answer, -torch.inf).logsumexp(-1, True)


class Explainer:
    """Explains a model, as it stands, on the graph or the graphs that it is served."""

    def __init__(self, model: Method, graph: GraphData) -> None:
        self._model, self._graph, self._columns = model.eval(), graph, user_columns(model.spec)
        self._stand_ins = stand_ins(graph, self._columns)
        for column in (c for c in self._columns if c.of_whole_graph and c.tensor == "x"):
            self._stand_ins["x"][2, column.places] = torch.nan  # no node takes these with it
        self._trees = Contributions.of(model, self._columns)

    def explain(self, items: Tensor, answers: Tensor) -> Iterator[Reasons]:
        """Yield the reasons of `items`, rows [R] or pairs [R, 2], for their `answers` [R, T].

        An answer is the number of a class, or 0 or 1 for each of several labels.
        """
        graph, spec, shared = self._graph, self._model.spec, surroundings.is_shared(self._graph)
        with read_only(), progress("Explaining", len(items)) as advance:
            for place, item in enumerate(items):
                around = surroundings.of_item(graph, spec, item)
                if not (shared and place):
                    is_cut = not (shared or spec["collection"])
                    ids = None if is_cut else around.names
                    scene = Scene(self._model, around.graph, self._stand_ins, ids)
                    passes = _Passes(scene, items if shared else around.target)
                yield self._reasons(passes, place if shared else 0, around.names, answers[place])
                advance(1)

    def _reasons(
        self, passes: "_Passes", row: int, names: Sequence[str], answer: Tensor
    ) -> Reasons:
        scene, task, target = passes.scene, self._model.task, passes.targets[row : row + 1]
        found, effects = list[Part](), [torch.empty(0, len(answer), dtype=torch.float64)]
        families = list(parts.of_graph(scene, names, target))
        families.append(parts.of_words(scene, self._columns, target))
        if self._trees is None:
            families.append(parts.of_columns(scene, self._columns, self._stand_ins, target))
        else:
            kind = "descriptor" if holds_molecules(self._model.spec) else "statistic"
            found += [
                Part(kind, own) if isinstance(own, str) else parts.of_column(scene, own, target)
                for own in self._trees.owners
            ]
            # The scores are linear in the logits but for many classes, where this is their slope.
            with torch.inference_mode(False), torch.enable_grad():
                logits = passes(row, [])[0].clone()
                slope = torch.autograd.functional.jacobian(
                    lambda z: scores(task, z, answer), logits
                )
            effects.append(self._trees(scene.whole, target) @ slope.T)
        whole = scores(task, passes(row, []), answer)[0]

        def change(family: list[Part], hidden: Tensor) -> Tensor:
            """Measured from the `whole`, or Captum's float32 would lose a small one."""
            logits = passes(row, [family[number] for number in hidden.tolist()])
            return scores(task, logits, answer).mean(0) - whole

        for family in filter(None, families):
            atoms = family[0].kind == "atom"
            most = _MOST_ATOMS if atoms else ablation.MOST_PARTS
            measured, own = ablation.effects(partial(change, family), len(family), most)
            if atoms and len(own) > 2:  # no model has seen a dummy atom, so any one shifts it alike
                own = own - own.quantile(0.5, 0)
            found += [family[number] for number in measured.tolist()]
            effects.append(own)
        ends = [] if self._model.spec["level"] == "graph" else target.flatten().tolist()
        return Reasons(found, torch.cat(effects), parts.edges_of(scene), names, ends)


class _Passes:
    """Runs the model. A column is hidden in every row, so one pass then serves all `targets`."""

    def __init__(self, scene: Scene, targets: Tensor) -> None:
        self.scene, self.targets = scene, targets
        self._kept = {frozenset[tuple[str, int, int]](): scene.logits(targets)}

    def __call__(self, row: int, hidden: Sequence[Part]) -> Tensor:
        """Return the logits [S, C] of one of the targets."""
        if any(part.column is None for part in hidden):
            return self.scene.logits(self.targets[row : row + 1], parts.hiding(hidden))[:, 0]
        without = parts.hiding(hidden)
        key = frozenset((one.tensor, one.places.start, one.places.stop) for one in without.columns)
        if key not in self._kept:
            self._kept[key] = self.scene.logits(self.targets, without)
        return self._kept[key][:, row]
