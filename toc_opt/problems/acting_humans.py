"""Humans who only act, and so need no table of advice."""

from collections.abc import Mapping

from toc_opt.core.queries import NOTHING_TO_TELL
from toc_opt.errors import InputError
from toc_opt.problems.omitted import advice_stands_in, certain_table
from toc_opt.tables.table import Table


def with_advice_tables(
    tables: dict[str, Table], human_keys: Mapping[str, str], *, can_act: bool, listed: bool
) -> dict[str, Table]:
    """Return the tables, with the constant advice `NOTHING_TO_TELL` for each human who has none.

    Parameters
    ----------
    human_keys : mapping
        The key of each human's table.
    can_act : bool
        Whether anything depends on who was asked. If not, such a human would be of no use.
    listed : bool
        Whether the user listed the humans. If not, there may be none.
    """
    keys = list(human_keys.values())
    lacking = [name for name, key in human_keys.items() if key not in tables]
    if not lacking or advice_stands_in(tables, keys):
        return tables
    if not can_act and listed:
        raise InputError(
            f"humans.{lacking[0]}: the table of advice is missing; a human can do without one "
            "only where moves, rewards or forbidden have a column 'human'"
        )
    if not can_act:
        return tables
    others = {key: table for key, table in tables.items() if key not in keys}
    return others | {
        key: tables[key] if key in tables else certain_table(key, "advice", NOTHING_TO_TELL, tables)
        for key in keys
    }
