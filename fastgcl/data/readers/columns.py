"""Which column is the user, the item, the rating and the time."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from fastgcl.data.options import Options

ROLES = ("user", "item", "rating", "time")
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Schema:
    """The usual names of each role's column, in ranks: a name of an earlier rank wins."""

    names: dict[str, Sequence[Sequence[str]]]
    social: bool = False

    def word(self, role: str) -> str:
        return {"item": "friend", "rating": "weight"}.get(role, role) if self.social else role

    def knows(self, cell: str) -> bool:
        return any(_plain(cell) in rank for ranks in self.names.values() for rank in ranks)

    def way_out(self, *roles: str) -> str:
        if self.social:
            return "head the trust file's columns user, friend and, if it has one, weight"
        return f"give {' and '.join(f'--{role}-col' for role in roles)}"


def _ranks(first: str, nouns: str, last: str) -> list[list[str]]:
    numbered = [noun + ending for noun in nouns.split() for ending in ("id", "no", "number", "key", "code")]
    return [[f"{first}id"], [first], numbered, nouns.split(), last.split()]


# Names such as u or user1 are left out: they are as likely to be ids.
_USER = _ranks("user", "user customer client member visitor reviewer buyer account person listener", "uid username")
_ITEM = _ranks(
    "item",
    "item product movie film book song track artist business article video game anime recipe venue asin isbn sku",
    "iid itemname productname stockcode title",
)
INTERACTIONS = Schema({
    "user": _USER,
    "item": _ITEM,
    "rating": [
        ["rating", "ratings", "label"],
        ["stars", "overall", "bookrating", "movierating", "userrating", "click", "clicked", "liked", "purchased"],
        ["score", "weight", "plays", "playcount"],
    ],
    "time": [
        ["timestamp", "time", "datetime", "ts", "unixtime", "unixreviewtime", "eventtime"],
        ["date", "createdat", "ratedat", "orderdate", "invoicedate", "purchasedate", "reviewtime"],
    ],
})  # fmt: skip
_ENDS = {
    "user": "source src from fromnode fromuser trustor truster follower",
    "item": "target dst to tonode touser trustee followee followed friend",
}
RELATIONS = Schema(
    {
        "user": [[name + ending for name in _ENDS["user"].split() for ending in ("", "id")], *_USER],
        "item": [[name + ending for name in _ENDS["item"].split() for ending in ("", "id")]],
        "rating": [["weight", "trust", "trustvalue", "value", "rating", "sign"]],
    },
    social=True,
)


@dataclass(frozen=True)
class Layout:
    """``roles`` gives each role's column, from 0. ``header`` is None for a table without one."""

    roles: dict[str, int]
    header: Sequence[str] | None
    width: int

    def title(self, column: int) -> str:
        return self.header[column] if self.header and self.header[column] else f"column {column + 1}"

    def wanted(self, options: Options) -> dict[str, int]:
        return {role: column for role, column in self.roles.items() if role != "time" or options.needs_time}


def is_number(cell: str) -> bool:
    return _NUMBER.fullmatch(cell) is not None


def is_header(cells: Sequence[str], options: Options, schema: Schema) -> bool:
    """Two roles under their usual names, or one under a name that the user gave."""
    plain = {_plain(cell) for cell in cells}
    given = {_plain(str(choice)) for choice in _choices(options).values() if not str(choice).isdigit()}
    usual = sum(any(plain.intersection(rank) for rank in ranks) for ranks in schema.names.values())
    return len(cells) > 1 and (usual > 1 or bool(plain & given - {"", "none"}))


def by_name(name: str, header: Sequence[str], options: Options, schema: Schema) -> Layout:
    header = [cell.strip() for cell in header]
    roles = _chosen(name, header, len(header), options)
    listed = ", ".join(map(repr, header[:30]))
    for role, ranks in schema.names.items():
        if role in _choices(options):
            continue
        free = [column for column in range(len(header)) if column not in roles.values()]
        matches = ([column for column in free if _plain(header[column]) in rank] for rank in ranks)
        best = next(filter(None, matches), [])
        if len(best) == 1:
            roles[role] = best[0]
        elif best and (role != "time" or options.needs_time):
            rivals = " or ".join(repr(header[column]) for column in best)
            raise ValueError(f"in {name}, the {schema.word(role)} column could be {rivals}; {schema.way_out(role)}")
    if missing := [role for role in ("user", "item") if role not in roles]:
        words = " and ".join(map(schema.word, missing))
        raise ValueError(f"cannot tell the {words} column of {name} among {listed}; {schema.way_out(*missing)}")
    return Layout(roles, header, len(header))


def by_position(name: str, width: int, sample: Sequence[Sequence[str]], options: Options) -> Layout:
    """user, item, rating, time. A third column that does not hold numbers in ``sample`` is no rating."""
    if width < 2:
        raise ValueError(f"{name} has one column, but it needs two ids in each row; check --separator and --format")
    roles = _chosen(name, None, width, options)
    free = (column for column in range(width) if column not in roles.values())
    for role, column in zip([role for role in ROLES if role not in roles], free, strict=False):
        cells = [row[column] for row in sample if len(row) > column and row[column].strip()]
        rated = any(is_number(cell) or cell.strip().lower() in ("true", "false") for cell in cells)
        if role != "rating" or (rated and role not in _choices(options)):
            roles[role] = column
    if "user" not in roles or "item" not in roles:
        raise ValueError(f"the column options leave none of the {width} columns of {name} for the user or the item")
    return Layout(roles, None, width)


def _plain(cell: str) -> str:
    """Lower-case letters and digits alone, without RecBole's type."""
    return re.sub(r":(token|float)(_seq)?\s*$|[\W_]", "", cell.casefold())


def _choices(options: Options) -> dict[str, str | int]:
    return {role: choice for role in ROLES if (choice := getattr(options, f"{role}_col")) is not None}


def _chosen(name: str, header: Sequence[str] | None, width: int, options: Options) -> dict[str, int]:
    """The columns that the options name. An exact name wins, then a number, then a name in any spelling."""
    roles: dict[str, int] = {}
    titles = list(enumerate(header or ()))
    for role, choice in _choices(options).items():
        if role == "rating" and str(choice).lower() == "none":
            continue
        found = [column for column, title in titles if title == choice]
        if not found and str(choice).isdigit():
            found = [int(choice) - 1] if 1 <= int(choice) <= width else []
        elif not found:
            found = [column for column, title in titles if _plain(title) == _plain(str(choice)) != ""]
        if len(found) != 1:
            have = f"the columns {', '.join(map(repr, header))}" if header else "no header that holds it"
            raise ValueError(f"--{role}-col is {choice!r}, but {name} has {have}; use a name once, or 1 to {width}")
        if found[0] in roles.values():
            raise ValueError(f"--{role}-col is {choice!r}, but that column of {name} already has another role")
        roles[role] = found[0]
    return roles
