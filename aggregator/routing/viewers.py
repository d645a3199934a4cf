"""Remember who was chosen to see the latest items, so that a cap holds when an item comes again."""

from collections import OrderedDict
from collections.abc import Iterable

_MOST_ITEMS = 100_000


class Viewers:
    def __init__(self) -> None:
        self._by_item: OrderedDict[bytes, list[str]] = OrderedDict()

    def of(self, item: bytes) -> list[str]:
        """Return the very list that `note` last gave, which shows if another came since."""
        return self._by_item.get(item, [])

    def note(self, item: bytes, names: Iterable[str]) -> list[str]:
        self._by_item[item] = noted = list(dict.fromkeys(names))
        self._by_item.move_to_end(item)
        if len(self._by_item) > _MOST_ITEMS:
            self._by_item.popitem(last=False)
        return noted
