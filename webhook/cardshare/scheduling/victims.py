"""What a set of evictions costs, and the cheapest set that frees given amounts."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate
from operator import add, gt, sub
from typing import NamedTuple

from cardshare.books.budgets import protected
from cardshare.books.records import BasePod, Pod
from cardshare.books.view import BooksView

NO_PRIORITY = -(1 << 32)
# Enough to try every set on a small node. Once they are spent, a plan is minimal but may not be the cheapest.
_STEPS = 2000

Amounts = Sequence[int]
Enough = Callable[[Sequence[BasePod]], bool]


class Cost(NamedTuple):
    """What a set of evictions costs. Lower is better, and another victim never lowers it.

    `violations` are the evictions that a disruption budget refuses. `idle_since` is the latest among the
    idle victims.
    """

    violations: int = 0
    highest_priority: int = NO_PRIORITY
    busy: int = 0
    pods: int = 0
    priority_sum: int = 0
    idle_since: str = ""
    memory_mib: int = 0


def cost_of(books: BooksView, pods: Iterable[BasePod]) -> Cost:
    """Return the cost of evicting these pods. Those that are already Terminating cost nothing."""
    if not (live := [pod for pod in pods if not pod.deleted]):
        return Cost()
    priorities, idle = [pod.priority for pod in live], [pod.idle_since for pod in live]
    memory_mib = sum(pod.total.memory_mib for pod in live if isinstance(pod, Pod))
    violations = len(protected(live, books.budgets))
    return Cost(
        violations, max(priorities), idle.count(""), len(live), sum(priorities), max(idle), memory_mib
    )


class Option(NamedTuple):
    """A pod that may go, and what that would free of each thing that is lacking."""

    pod: BasePod
    frees: Amounts


class Choice(NamedTuple):
    """The `forced` pods go in any case. Enough `options` must also go to free what is `lacking` then.

    `enough` has the last word on a set of victims. It must accept any set that contains one that it accepts.
    """

    forced: Sequence[BasePod]
    options: Sequence[Option]
    lacking: Amounts
    enough: Enough = lambda victims: True

    def victims(self, taken: Iterable[Option]) -> list[BasePod]:
        return [*self.forced, *(option.pod for option in taken)]

    def is_met_by(self, taken: Sequence[Option]) -> bool:
        freed = map(sum, zip([0] * len(self.lacking), *(option.frees for option in taken), strict=True))
        return not any(map(gt, self.lacking, freed)) and self.enough(self.victims(taken))


class Search:
    """Makes the choices of one plan, with a limit on the effort that they take together."""

    def __init__(self, books: BooksView) -> None:
        self._books = books
        self._steps = _STEPS

    def cheapest(self, choice: Choice, hint: Iterable[BasePod] = ()) -> list[BasePod] | None:
        """Return the cheapest victims, none of them needless, or None if even all would not be enough.

        `hint` is a set that may be good, which matters only when the effort runs out.
        """
        if choice.is_met_by(()):
            return list(choice.forced)
        if not choice.is_met_by(choice.options):
            return None
        options, hinted = self._in_order(choice), {pod.uid for pod in hint}
        guesses = [
            *self._guesses(choice, options),
            [option for option in options if option.pod.uid in hinted],
        ]
        minimal = (_reprieve(choice, guess) for guess in guesses if guess and choice.is_met_by(guess))
        best = min(minimal, key=lambda taken: self._cost(choice, taken))
        return choice.victims(_reprieve(choice, self._improve(choice, options, best)))

    def _cost(self, choice: Choice, taken: Sequence[Option]) -> Cost:
        return cost_of(self._books, choice.victims(taken))

    def _in_order(self, choice: Choice) -> list[Option]:
        """Return the options with the cheapest first, and the largest first among equals."""

        def price(option: Option) -> tuple[object, ...]:
            pod, since = option.pod, option.pod.idle_since
            return (not pod.deleted, pod.priority, not since, -_part(choice, option), since)

        youngest_first = sorted(choice.options, key=lambda option: option.pod.created, reverse=True)
        options = sorted(youngest_first, key=price)
        guarded = {pod.uid for pod in protected(choice.victims(options), self._books.budgets)}
        return sorted(options, key=lambda option: option.pod.uid in guarded)

    def _guesses(self, choice: Choice, options: list[Option]) -> Iterator[list[Option]]:
        """Yield all the options, and then those up to the priority that must go anyway, largest first."""
        yield options
        highest = self._cost(choice, _reprieve(choice, options)).highest_priority
        within = (option for option in options if option.pod.deleted or option.pod.priority <= highest)
        yield sorted(within, key=lambda option: (not option.pod.deleted, -_part(choice, option)))

    def _improve(self, choice: Choice, options: list[Option], best: list[Option]) -> list[Option]:
        """Try every set that could still be cheaper than the best, for as long as the effort lasts."""
        least = self._cost(choice, best)
        # What the options from each position on free together.
        rest = [*accumulate((o.frees for o in reversed(options)), lambda a, b: [*map(add, a, b)])][::-1]

        def extend(taken: list[Option], lacking: Amounts, start: int) -> None:
            nonlocal best, least
            for position in range(start, len(options)):
                if self._steps <= 0 or any(map(gt, lacking, rest[position])):
                    return
                self._steps -= 1
                more = [*taken, options[position]]
                if (cost := self._cost(choice, more)) >= least:
                    continue
                left = [*map(sub, lacking, options[position].frees)]
                if max(left) <= 0 and choice.enough(choice.victims(more)):
                    best, least = more, cost
                else:
                    extend(more, left, position + 1)

        extend([], choice.lacking, 0)
        return best


def _reprieve(choice: Choice, taken: list[Option]) -> list[Option]:
    """Put back as many as can be spared, as kube-scheduler does, starting with the last."""
    for spared in reversed(taken):
        if choice.is_met_by(rest := [option for option in taken if option is not spared]):
            taken = rest
    return taken


def _part(choice: Choice, option: Option) -> float:
    """Return how much of what is lacking the option frees."""
    return sum(
        min(frees / lacks, 1) for frees, lacks in zip(option.frees, choice.lacking, strict=True) if lacks > 0
    )
