"""A launch plan on one device, and the two stages of launching it."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from functools import partial
from operator import index, itemgetter
from typing import Any, Protocol, TypeAlias

from ..ir import Number, Target
from .checks import can_run
from .devices import gpu_device
from .frameworks import order_before, stream_for
from .gpu import EventSite, LaunchSite
from .plan import TYPES, Argument, LaunchPlan, Size
from .staging import Sites, dependence_of, stage_one
from .tensor_maps import Encoder

_REMEMBERED_STEERINGS = 1024

Layout: TypeAlias = tuple[Sequence[int], Sequence[int]]
#: Takes a site and the arguments of its `send`, and sees to it that they are sent.
Send: TypeAlias = Callable[[Any, Any, Any, int | None], None]


class PreparedLaunch(Protocol):
    """Stage two: a plan whose sizes are known. It keeps no array alive, and threads may share it.

    `values` are the addresses, scalars and streams that were not fixed, in the order of the plan's
    arguments. `stream` is for the launches that name none, and is by default the current one.
    If any value is refused, nothing is launched.
    """

    def __call__(
        self, values: Sequence[Number], stream: int | None = None, send: Send | None = None, /
    ) -> None: ...


def load_plan(plan: LaunchPlan, device: int) -> LoadedPlan:
    """Load a plan's kernels on a GPU. Any thread may, even while a graph is being captured."""
    gpu = gpu_device(device)
    if plan.kernels and not can_run(gpu.target, Target.parse(plan.target)):
        raise ValueError(f"{plan.name} was compiled for {plan.target}, and can't run on {gpu}")
    kernels = plan.kernels
    loaded = LoadedPlan(plan, device, lambda at: (kernels[at].cubin, kernels[at].symbol))
    for site in loaded.sites.kernels:
        site.load()
    return loaded


def launch_after(
    launch: PreparedLaunch,
    values: Sequence[Number],
    owners: Sequence[object],
    device: int,
    stream: int | None = None,
) -> None:
    """Launch after the work that is pending on some arrays, by default in their current stream.

    For torch's tensors this is the same as the plain call.
    """
    stream = stream_for(owners, device) if stream is None else stream
    launch(values, stream, partial(send_after, owners))


def send_after(owners: Sequence[object], site: Any, config: Any, packed: Any, stream: Any) -> None:
    """Send one launch, once its stream has been made to wait for some arrays."""
    order_before(owners, stream)
    site.send(config, packed, stream)


class LoadedPlan:
    """A plan on one device. `code` gives the cubin and symbol of a kernel, by its position."""

    def __init__(
        self, plan: LaunchPlan, device: int, code: Callable[[int], tuple[bytes, str]]
    ) -> None:
        self.plan = plan
        self.device = device
        encoders = {recipe: Encoder(recipe, device) for recipe in set(plan.tensor_maps)}
        self.sites = Sites(
            [
                LaunchSite(kernel, device, partial(code, at))
                for at, kernel in enumerate(plan.kernels)
            ],
            [encoders[recipe] for recipe in plan.tensor_maps],
            EventSite(device),
        )
        self._dependence = dependence_of(plan.program, len(plan.parameters))
        self._stagings: dict[tuple[int, ...], _Staging] = {}
        self._passed = tuple([at for at, each in enumerate(plan.parameters) if not each.is_size])

    def prepare(self, given: Sequence[Layout | Number | None]) -> PreparedLaunch:
        """Stage one: check some sizes, and run all the host code that needs nothing more.

        `given` has an entry for each of the plan's arguments. A tensor's is its shape and strides,
        in elements. That of a scalar or stream may be a number, which fixes it. Others are None.
        """
        arguments = self.plan.arguments
        if len(given) != len(arguments):
            names = ", ".join(argument.name for argument in arguments)
            raise TypeError(
                f"the plan of {self.plan.name} takes ({names}), not {len(given)} entries"
            )
        numbers: list[Any] = []
        passed: list[int] = []
        symbols: _Symbols = {}
        entry: Any
        for argument, entry in zip(arguments, given):
            if argument.kind == "tensor":
                passed.append(len(numbers))
                numbers.append(None)
                shape, strides = entry
                add_layout(argument, shape, strides, numbers, symbols)
            elif entry is None:
                passed.append(len(numbers))
                numbers.append(None)
            else:
                numbers.append(_checked(self.plan, len(numbers), entry, symbols))
        return self._staging(tuple(passed)).prepare(numbers, symbols)

    def prepare_parameters(self, numbers: Sequence[Number]) -> PreparedLaunch:
        """As `prepare`, given every parameter of a checked call. Only its sizes are fixed."""
        symbols: _Symbols = {}
        for (role, at, mode), number in zip(self.plan.parameters, numbers):
            argument = self.plan.arguments[at]
            if role in ("extent", "stride"):
                wanted = (argument.shape if role == "extent" else argument.strides)[mode]
                if isinstance(wanted, Size) and wanted.symbol is not None:
                    _check_size(wanted, int(number), _name_of(argument, role, mode), symbols)
        return self._staging(self._passed).prepare(list(numbers), symbols)

    def values_in(self, numbers: Sequence[Number]) -> list[Number]:
        """Return those of a call's parameters that `prepare_parameters` leaves for stage two."""
        return [numbers[at] for at in self._passed]

    def _staging(self, passed: tuple[int, ...]) -> _Staging:
        staging = self._stagings.get(passed)
        if staging is None:
            staging = self._stagings[passed] = _Staging(self, passed)
        return staging


_Symbols: TypeAlias = dict[int, tuple[str, int]]  # Where each was first seen, and its value.


class _Staging:
    """The generated code for one choice of the parameters that stage two is passed."""

    def __init__(self, loaded: LoadedPlan, passed: tuple[int, ...]) -> None:
        plan, dependence = loaded.plan, loaded._dependence
        symbolic = [at for at in passed if plan.arguments[plan.parameters[at].argument].size]
        dependence = dependence._replace(
            steering=dependence.steering | sum(1 << at for at in symbolic)
        )
        self._plan = plan
        # The values that stage one needs after all, such as a count that decides the grid.
        self._steering = {
            place: at for place, at in enumerate(passed) if dependence.steering >> at & 1
        }
        late = set(passed) - set(self._steering.values())
        self._early = [at for at in range(len(plan.parameters)) if at not in late]
        refuse = partial(_refuse, plan, passed)
        self._stage_one = stage_one(plan, loaded.sites, dependence, passed, refuse)

    def prepare(self, numbers: list[Any], symbols: _Symbols) -> PreparedLaunch:
        return self._steered(numbers, symbols) if self._steering else self._run(numbers)

    def _run(self, numbers: list[Any]) -> PreparedLaunch:
        steps: list[PreparedLaunch] = self._stage_one(*[numbers[at] for at in self._early])
        return steps[0] if len(steps) == 1 else partial(_in_order, steps)

    def _steered(self, template: list[Any], symbols: _Symbols) -> PreparedLaunch:
        pick: Callable[[Sequence[Number]], Hashable] = itemgetter(*self._steering)
        types = self._plan.program.types
        has_float = any(TYPES[types[at]].is_float for at in self._steering.values())
        prepared: dict[Hashable, PreparedLaunch] = {}

        def launch(
            values: Sequence[Number], stream: int | None = None, send: Send | None = None
        ) -> None:
            key = repr(pick(values)) if has_float else pick(values)  # 0.0 equals -0.0.
            known = prepared.get(key)
            if known is None:
                numbers, seen = template.copy(), symbols.copy()
                for place, at in self._steering.items():
                    numbers[at] = _checked(self._plan, at, values[place], seen)
                if len(prepared) >= _REMEMBERED_STEERINGS:
                    prepared.clear()
                known = prepared[key] = self._run(numbers)
            known(values, stream, send)

        return launch


def _in_order(
    steps: Sequence[PreparedLaunch],
    values: Sequence[Number],
    stream: int | None = None,
    send: Send | None = None,
) -> None:
    """Pack every launch before making any, so that a refusal leaves nothing half done."""
    packed: list[tuple[Any, Any, Any, int | None]] = []
    for step in steps:
        step(values, stream, lambda *launch: packed.append(launch))
    for site, config, parameters, to in packed:
        (send or type(site).send)(site, config, parameters, to)


def _refuse(plan: LaunchPlan, passed: Sequence[int], values: Sequence[Number]) -> None:
    for at, value in zip(passed, values):
        _checked(plan, at, value, {})


def _checked(plan: LaunchPlan, at: int, number: Any, symbols: _Symbols) -> Number:
    """An address, scalar or stream as its parameter holds it."""
    type = TYPES[plan.program.types[at]]
    if not type.is_integer:
        return type.nearest(number)
    argument, whole = plan.arguments[plan.parameters[at].argument], index(number)
    if not type.low <= whole <= type.high:
        kind = argument.dtype if argument.kind == "scalar" else "64 bits"
        raise ValueError(f"`{argument.name}` is {whole}, which does not fit in {kind}")
    if whole % argument.alignment:
        raise ValueError(
            f"`{argument.name}` must be aligned to {argument.alignment} bytes, but its address is "
            f"{whole % argument.alignment} modulo {argument.alignment}"
        )
    if argument.size is not None:
        _check_size(argument.size, whole, f"`{argument.name}`", symbols)
    return whole


def add_layout(
    argument: Argument,
    shape: Sequence[int],
    strides: Sequence[int],
    numbers: list[Any],
    symbols: _Symbols,
) -> None:
    """Check a tensor's layout, and append the sizes that are not compiled in."""
    if not len(shape) == len(strides) == len(argument.shape):
        count = len(argument.shape)
        raise ValueError(f"`{argument.name}` must have {count} modes, not shape {tuple(shape)}")
    for role, sizes, given in (
        ("extent", argument.shape, shape),
        ("stride", argument.strides, strides),
    ):
        for mode, wanted in enumerate(sizes):
            number = given[mode]
            if isinstance(wanted, int):
                if number != wanted and (role == "extent" or _is_used(shape, mode)):
                    name = _name_of(argument, role, mode)
                    raise ValueError(f"{name} was compiled in as {wanted}, but is {number}")
                continue
            width, divisibility, symbol = wanted
            if number % divisibility and role == "stride" and not _is_used(shape, mode):
                number = 0
            if number % divisibility or number >> width - 1 or symbol is not None:
                name = _name_of(argument, role, mode)
                if number < 0 and role == "extent":
                    raise ValueError(f"{name} is {number}, which is negative")
                _check_size(wanted, number, name, symbols)
            numbers.append(number)


def _is_used(shape: Sequence[int], mode: int) -> bool:
    return shape[mode] != 1 and 0 not in shape


def _name_of(argument: Argument, role: str, mode: int) -> str:
    return f"`{argument.name}.{'shape' if role == 'extent' else 'stride'}[{mode}]`"


def _check_size(wanted: Size, number: int, name: str, symbols: _Symbols) -> None:
    if number % wanted.divisibility:
        raise ValueError(f"{name} is {number}, but must be a multiple of {wanted.divisibility}")
    if not TYPES[f"s{wanted.width}"].holds(number):
        raise ValueError(f"{name} is {number}, which does not fit in Int{wanted.width}")
    if wanted.symbol is not None:
        first, expected = symbols.setdefault(wanted.symbol, (name, number))
        if number != expected:
            raise ValueError(f"{name} is {number}, but must equal {first}, which is {expected}")
