"""The old private members of a model, until their callers use `function_of` and `shapes_of`."""

from operator import attrgetter
from typing import Any

_MOVED = {
    "_weights": "shapes.read_weights", "_inputs": "shapes.read_inputs",
    "_targets": "shapes.read_targets", "_shape": "shapes.of_values", "_shaped": "shapes.for_user",
    "_listed": "shapes.has_output_axis", "_draw": "draw", "_values": "values",
    "_jacobian": "jacobian", "_jacobians": "jacobians", "_gradient": "gradient",
    "_pull_back": "pull_back", "_measured": "measured_values",
    "_measured_gradient": "measured_gradient", "_seconds": "gradient_seconds", "_device": "device",
    "_core": "computation", "_is_centered": "is_centered", "_kernels": "kernels",
    "_has_default_observable": "has_default_observable", "_ntk_diagonal": "exact_ntk_diagonal",
    "_without_offset": "split_offset", "_kinds": "kinds",
}  # fmt: skip


class Legacy:
    _function: Any

    def __getattr__(self, name: str) -> Any:
        if name in _MOVED:
            return attrgetter(_MOVED[name])(self._function)
        from wideqnn._models.model import Model, function_of
        from wideqnn._models.network import as_network

        if name in ("_mean", "_variance"):
            return lambda *given: getattr(self._function, name[1:])(*given).value
        if name == "_by_term":
            return lambda: as_network(self._function.by_term())
        if name == "_rebuilt":
            return lambda circuit, observables: as_network(
                self._function.rebuilt(circuit=circuit, observables=observables)
            )
        if name == "_networks":
            return [as_network(network) for network in self._function.networks]
        if name == "_measure":
            return lambda networks: Model.__init__(
                self,  # type: ignore[arg-type]
                type(self._function)(
                    self._function.network, self.experts, list(map(function_of, networks))
                ),
            )
        if name != "_changed":
            raise AttributeError(name)

        def changed(**new: Any) -> Any:
            function = self._function.changed(is_centered=new.get("_is_centered"))
            if "_has_default_observable" in new:
                function.has_default_observable = new["_has_default_observable"]
            return as_network(
                function.rebuilt(budget=new["budget"]) if "budget" in new else function
            )

        return changed
