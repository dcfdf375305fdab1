"""Ordinal grades: classes that have an order, so that a near miss is better than a far one."""
