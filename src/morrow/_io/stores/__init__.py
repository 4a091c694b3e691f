"""Where data live other than in local files: databases, object stores and Delta tables. Each is an extra."""

from morrow._core.messages import MorrowError


def taken(table: str) -> MorrowError:
    """The refusal to write to a table that is there already."""
    return MorrowError(
        f"The table {table} exists, and is unchanged.",
        mend="Choose another name, or give --if-exists replace or --if-exists append.",
        options=["if_exists"],
    )
