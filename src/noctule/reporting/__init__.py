"""Results to words, tables and pictures: one model of a page, shown as HTML or in a terminal."""
