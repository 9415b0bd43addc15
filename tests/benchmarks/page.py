"""The blocks of the benchmark page that a run writes, each between `<!-- TITLE -->` and `<!-- end -->`."""

import re

BLOCK = re.compile(r"<!-- (?P<title>.+?) -->\n(?s:.*?)<!-- end -->")
TABLE = re.compile(r"^(?P<title>.+)\n\n(?P<header>\|.*\n\|.*\n)(?P<rows>(?:\|.*\n)*)", re.M)
MISSING_TEXT = "Not measured, because its input files were not given."


def merge_tables(outputs):
    """Return the tables that `print_table` wrote into `outputs`, by title. Those of one title are joined."""
    tables = {}
    for output in outputs:
        for table in TABLE.finditer(output):
            tables[table["title"]] = tables.get(table["title"], table["header"]) + table["rows"]
    return tables


def fill_page(page, blocks):
    """Return `page` with `blocks`, by title, in place of its own. No block keeps an earlier run's figures."""
    unknown_titles = blocks.keys() - {block["title"] for block in BLOCK.finditer(page)}
    if unknown_titles:
        raise ValueError(f"The page has no block for {sorted(unknown_titles)}.")

    def format_block(block):
        return (
            f"<!-- {block['title']} -->\n\n{blocks.get(block['title'], MISSING_TEXT).strip()}\n\n<!-- end -->"
        )

    return BLOCK.sub(format_block, page)
