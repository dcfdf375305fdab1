"""The tables of who took part: the flow of scans in and out, and their characteristics."""

from collections.abc import Iterator

from noctule.reporting.blocks import Metrics, Table, number

SPREAD = "{:,.4g}"


def flow_table(metrics: Metrics) -> Table:
    """Follow the scans from the files to those that were scored."""
    audit, scored = metrics["audit"], metrics.get("external") or metrics.get("cross_validation")
    rows: list[tuple[str, int, int | None]] = [
        (f"Files passed over: {kind}", files, None) for kind, files in audit["passed_over"].items()
    ]
    rows.append(("Listed and read", audit["images"], audit["patients"]))
    left_out = {
        "Left out, since the model was trained on them or their patient": metrics.get("left_out"),
        "Left out of the test set, for a copy or patient in training": audit["test_overlap"],
    }
    rows += [(why, len(paths), None) for why, paths in left_out.items() if paths]
    if extra := audit["splits"].get("extra"):
        rows.append(("Only trained on, as extra scans", extra, None))
    main = "Scored" if "external" in metrics else "Cross-validated, and in the final model"
    parts = {
        main: scored,
        "Also scored by site": metrics.get("by_site"),
        "Scored as the test set": metrics.get("test"),
    }
    rows += [(title, part["count"], part["patients"]) for title, part in parts.items() if part]
    return Table(
        "Flow of scans",
        ["", "Scans", "Patients"],
        [[title, f"{scans:,}", f"{people:,}" if people else ""] for title, scans, people in rows],
        "Among those scored, patients who share a copy of an image count as one. Anyone excluded "
        "before the data was listed is not known here.",
    )


def characteristics_tables(audit: Metrics) -> Iterator[Table]:
    """Yield the columns' values by class, by site and by split."""
    for title, table in audit.get("characteristics", {}).items():
        rows = [
            [key.capitalize(), *(f"{n:,}" for n in table[key])] for key in ("scans", "patients")
        ]
        for name, parts in table["numbers"].items():
            rows.append([name, *(_quartiles(part["quartiles"]) for part in parts)])
            if parts[0]["unknown"]:
                rows.append(_shares(f"{name}: (unknown)", [p["unknown"] for p in parts], table))
        for name, values in table["categories"].items():
            rows += [_shares(f"{name}: {value}", own, table) for value, own in values.items()]
        yield Table(
            f"Characteristics by {title}" if table["parts"] else "Characteristics",
            ["", "All", *table["parts"]],
            rows,
            "Each scan counts once."
            + " Numbers are medians, with quartiles." * bool(table["numbers"]),
        )


def _quartiles(values: list[float] | None) -> str:
    if not values:
        return number(None, SPREAD)
    low, median, high = (number(value, SPREAD) for value in values)
    return f"{median} ({low} to {high})"


def _shares(title: str, counts: list[int], table: Metrics) -> list[str]:
    pairs = zip(counts, table["scans"], strict=True)
    return [title, *(f"{n:,} ({n / max(total, 1):.0%})" for n, total in pairs)]
