"""The private names of a datamodule that callers have yet to leave."""
# ruff: noqa
# mypy: ignore-errors


def _get(path):
    from operator import attrgetter

    return property(attrgetter(path))


class OldNames:
    _seed, _directed, _for_links = _get("split_seed"), _get("directed"), _get("for_links")
    _task, _metric = _get("options.task"), _get("options.metric")
    _text_encoding, _split_option = _get("options.text_encoding"), _get("split_rule.choice")
    _predicting, _choose_split = _get("predicting"), _get("choose_split")
    _target_val, _known = _get("options.target_val"), _get("history.records")
    _prepare_fit, _examples_dataloader = _get("prepare_fit"), _get("examples_dataloader")
    _recall, _remember = _get("use_records"), _get("record_fit")
    _changes, _keep_encoding = _get("changes_since_fit"), _get("use_encoding")
    _had_easy_negatives = _get("had_easy_negatives")
    _attack = property(lambda self: (self.options.delete_edges, self.options.add_edges))
    _sharding = property(lambda s: s.sharding, lambda s, v: setattr(s, "sharding", v))
    _resuming = property(
        lambda s: s.history.resuming, lambda s, v: setattr(s.history, "resuming", v)
    )

    def _cleaned(self):
        return self.cleaned_graph

    def _object(self, problems):
        self.refuse_drift(" ".join(problems))

    def _stored_arguments(self):
        return self.portable_arguments()

    def _share(self, shared):
        self.reads_alike = getattr(self, "_reads_alike", self.reads_alike)
        self.share_reading(vars(shared))

    def _shares_steps(self, module):
        return self.spec["collection"] or self.batch_size_for(module) is not None

    def _adapt_old(self, graph):
        from functools import partial
        from datamodules.files.encoders.structure import structure_features

        if hasattr(self, "_found_no_labels"):
            graph.links_only = self._found_no_labels
            kind = graph.encoding.get("structure", "none")
            if self._for_links and kind != "none":
                graph.structure = partial(structure_features, kind, ids=graph.ids)
                graph.x = graph.x[:, : -graph.structure(graph.edge_index).size(1)]
