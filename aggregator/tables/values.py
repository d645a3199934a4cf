"""A cell's value as text, as JSON, as a name and as something that can be sent."""

import datetime
import math
import re
from decimal import Decimal
from typing import Any

import numpy as np
from pydantic_core import to_json, to_jsonable_python

# A spreadsheet or a data frame turns the label 1 into 1.0.
_WHOLE = re.compile(r"(-?\d+)\.0+")


def is_empty(value: Any) -> bool:
    if isinstance(value, str):
        return not value or value.isspace()
    if isinstance(value, float):
        return math.isnan(value)
    return value is None or (isinstance(value, bytes | list | dict) and not value)


def as_json(value: Any) -> bytes:
    return to_json(value, bytes_mode="base64", inf_nan_mode="null")


def as_text(value: Any) -> str:
    match value:
        case str():
            return value
        case None:
            return ""
        case bool():
            return "true" if value else "false"
        case Decimal():
            return f"{value:f}"
        case int() | float() | datetime.date() | datetime.time() | datetime.timedelta():
            return str(value)
        case list() | tuple() | dict():
            return as_json(value).decode()
    return str(to_jsonable_python(value, bytes_mode="base64"))


def as_field(value: Any) -> Any:
    """Turn what JSON has no type for, such as a date, into text, and a missing number into None."""
    match value:
        case float():
            return None if math.isnan(value) else value
        case None | str() | int() | bytes():
            return value
        case list() | tuple():
            return [as_field(element) for element in value]
        case dict():
            return {name: as_field(element) for name, element in value.items()}
    return as_text(value)


def plain(cell: Any) -> Any:
    """Turn NumPy's values into Python's, and a whole number into an int."""
    if isinstance(cell, str | int):
        return cell
    if isinstance(cell, bytes):
        return cell.decode(errors="backslashreplace")
    if isinstance(cell, np.generic | np.ndarray):
        # By way of its text, a single-precision 0.1 stays 0.1.
        cell = float(str(cell)) if isinstance(cell, np.floating) else cell.tolist()
    is_whole = isinstance(cell, float | Decimal) and math.isfinite(cell) and cell == int(cell)
    return int(cell) if is_whole else cell


def name_of(cell: Any) -> str:
    """Return the name of the class or provider that a cell stands for."""
    if type(cell) is str and not cell.endswith("0"):
        return cell
    cell = plain(cell)
    text = as_text(cell) if isinstance(cell, str | int | Decimal) else str(cell)
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text
