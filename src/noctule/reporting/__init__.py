"""Pages of text, tables, charts and pictures, shown as HTML or in a terminal. It knows no task."""
