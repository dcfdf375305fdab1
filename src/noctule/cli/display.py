"""A `Page` in the terminal."""

from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from noctule.foundation.writing import printable
from noctule.reporting.blocks import Page, Table


def show(page: Page) -> None:
    """Print the tables, and then the result with its doubts, where the eye comes to rest."""
    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 200
    for blocks in page.sections.values():
        for block in blocks:
            if isinstance(block, Table):
                console.print(f"\n{printable(block.title)}", style="bold")
                console.print(_table(block))
                if block.note:
                    console.print(printable(block.note), style="dim", soft_wrap=True)
    console.print("\n" + printable("\n".join(page.headline)), style="bold", soft_wrap=True)
    for doubt in page.doubts:
        console.print(f"! {printable(doubt)}", style="yellow", soft_wrap=True)


def _table(block: Table) -> RichTable:
    table = RichTable(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for index, heading in enumerate(block.header):
        table.add_column(printable(heading), justify="right" if index else "left", overflow="fold")
    for row in block.rows:
        table.add_row(*map(printable, row))
    return table
