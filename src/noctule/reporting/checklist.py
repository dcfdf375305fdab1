"""Where a report answers the items of TRIPOD+AI (2024) and CLAIM (2024), in our own words."""

from typing import NamedTuple

from noctule.reporting.blocks import Figures, Table

AUTHORS = "Only the authors can answer this"


class Item(NamedTuple):
    """`places` are sections, or the first words of titles. `rest` is what the authors must add."""

    topic: str
    tripod: str
    claim: str
    places: tuple[str, ...] = ()
    rest: str = ""


ITEMS = (
    Item("Title, abstract, background and aims", "1 to 4", "1 to 4, 6"),
    Item("Design, source and dates of the data", "5", "5, 7"),
    Item("Setting, eligibility and treatments", "6", "8"),
    Item("Removal of identities", "", "11"),
    Item("Acquisition of the images", "", "13", ("Files",), "the protocol"),
    Item("Preparation of the data", "7", "9, 10", ("Methods",), "any earlier steps"),
    Item("The outcome, who assessed it, and blinding", "8", "14 to 17"),
    Item("Agreement between readers", "", "18"),
    Item("Predictors", "9", "", ("Methods", "What each input"), "when they were measured"),
    Item("Size of the study", "10", "21", ("Flow of scans",), "why it is enough"),
    Item("Missing data", "11", "12", ("Characteristics",), "why any is missing"),
    Item("Splitting of the data, and at which level", "12a", "19, 20, 32", ("Methods",)),
    Item("The model, its training and software", "12b, 12c", "22 to 27", ("Methods", "Training")),
    Item("Metrics and their uncertainty", "12e, 12g", "28, 29", ("Methods",)),
    Item(
        "Unequal classes, the output and its threshold", "13, 15", "", ("Confusion", "Each finding")
    ),
    Item("Fairness", "14", "", ("By ",), "which groups matter"),
    Item("Differences between training and testing", "16, 20c", "", ("Characteristics by split",)),
    Item("Ethics, funding, interests, protocol and registration", "17, 18a to d", "34, 42, 44"),
    Item("Sharing of data, code and the model", "18e, 18f, 22", "43"),
    Item("Involvement of patients and the public", "19", ""),
    Item("Flow of participants", "20a, 21", "35", ("Flow of scans",), "earlier exclusions"),
    Item("Characteristics of participants", "20b", "36", ("Characteristics",)),
    Item("Performance, with intervals", "23a", "37, 38", ("Overall", "Each class", "ROC", "FROC")),
    Item("Calibration and clinical utility", "12e, 23a", "", ("Calibration", "Decision curve")),
    Item("Subgroups", "23a", "30", ("By ",)),
    Item("Other sites", "12d, 23b", "33", ("Each site",), "a cohort that played no part"),
    Item("Explanations", "", "31", ("Where the model looked",)),
    Item("Failures", "", "39", ("Mistakes", "Review")),
    Item("Updating of the model", "12f, 24", ""),
    Item("Interpretation, limits and use in practice", "25 to 27", "40, 41"),
)
NO_SUBGROUPS = ("By fold", "By size")


def checklist(sections: Figures, *, is_external: bool) -> Table:
    """Point each item to the parts that this report has."""
    filled = {section: blocks for section, blocks in sections.items() if blocks}
    titles = [getattr(block, "title", "") for blocks in filled.values() for block in blocks]
    titles = [title for title in dict.fromkeys([*filled, *titles]) if title not in NO_SUBGROUPS]
    rows = []
    for item in ITEMS:
        found = [title for title in titles if title.startswith(item.places)]
        where = "; ".join(found[:4]) + (f". The authors add {item.rest}" if item.rest else "")
        if item.topic == "Other sites" and is_external:
            where = "Overall. The authors add how this cohort differs from that of training"
        elif not found:
            where = "Not in this report, so the authors must answer it" if item.places else AUTHORS
        rows.append([item.topic, item.tripod, item.claim, where])
    return Table(
        "TRIPOD+AI and CLAIM",
        ["Topic", "TRIPOD+AI items", "CLAIM items", "Where it is answered"],
        rows,
        "This is a guide to the report. A journal will want the official checklists.",
        is_text=True,
    )
