"""What release 0.1 stored, in today's form."""

from __future__ import annotations

import base64
from collections.abc import Mapping
from typing import Any

import pyarrow as pa

from dask_coreset.core.tables import as_cells, is_text, own_type, with_column, with_plain_types


def upgrade_encoding(description: Mapping[str, Any], table: pa.Table | None) -> Mapping[str, Any]:
    """An encoding of version 1 as one of version 2. `table` has the columns of its rows."""
    if description.get("version") != 1:
        return description
    if description["kind"] == "matrix":
        profile = description["profile"] or {}
        width = None if profile.get("open_ended") else description["width"]
        return {**description, "version": 2, "spec": {"width": width, "standardize": bool(profile.get("moments"))}}
    recipe, target, roles = description["recipe"], description["target"], description["roles"]
    columns = {role: name for name, role in roles.items()}
    spec = {
        "target": target["column"],
        "features": recipe["features"] if recipe["chosen"] else None,
        "weight": columns.get("weight"),
        "exposure": columns.get("exposure"),
        "categorical": recipe["categorical"],
        "missing": recipe["spelling"]["missing"],
        "standardize": recipe["standardize"],
        "drop_missing_target": target["drop_missing"],
        "predicts": "classes" if target["classifies"] else "numbers" if target["needed"] else None,
        "decimal": "," if recipe["spelling"]["decimal"] == "," else None,
        "columns": list(roles),
        "inputs": recipe["features"],
        "named": recipe["named"],
    }
    categories = [
        {
            "name": each["name"],
            "levels": {"names": each["values"], "markers": each["markers"]},
            "shares": each["shares"],
        }
        for each in description["categories"]
    ]
    assert table is not None
    profile = upgrade_profile(description["profile"], table, cells_decimal(description))
    return {**description, "version": 2, "spec": spec, "categories": categories, "profile": profile}


def cells_decimal(description: Mapping[str, Any]) -> str | None:
    """The decimal mark, if this encoding of version 1 was made from a text file."""
    spelling = description.get("recipe", {}).get("spelling", {"typed": True})
    return None if spelling["typed"] else spelling["decimal"]


def upgrade_profile(plain: Mapping[str, Any], table: pa.Table, decimal: str | None) -> Mapping[str, Any]:
    """A table's profile had no types, so it takes those of its rows."""
    if "types" in plain:
        return plain
    table = with_plain_types(table)
    kinds = map(own_type, table.columns) if len(table) else table.schema.types
    types = pa.schema(zip(table.schema.names, kinds, strict=True))
    words = {name: {**entry, "decimal": decimal} for name, entry in plain["words"].items()}
    return {**plain, "words": words, "types": base64.b64encode(types.serialize()).decode()}


def upgrade_rows(table: pa.Table, decimal: str | None) -> pa.Table:
    """The text of a text file was not told from any other."""
    table = with_plain_types(table)
    for field in table.schema if decimal else ():
        if is_text(field.type):
            table = with_column(table, field.name, as_cells(table[field.name], decimal or "."))
    return table
