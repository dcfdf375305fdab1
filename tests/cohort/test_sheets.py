import openpyxl
import pytest
from support import save, texture

import noctule
from noctule import InputError
from noctule.cohort import tables
from noctule.cohort.cohort import load_cohort
from noctule.options import Layout

ROWS = [
    ["images/a.png", "NA", "002", "0.5"],
    ["images/b.png", "bösartig", "2", "0.5"],
    ["images/c.png", "NA", "Müller", "1.25"],
]
CLEAN = "path,label,patient,pixel_mm\n" + "".join(",".join(row) + "\n" for row in ROWS)


@pytest.fixture
def folder(tmp_path):
    for seed, name in enumerate("abc"):
        save(tmp_path / f"images/{name}.png", texture(seed))
    return tmp_path


def read(folder, content, **layout):
    (folder / "labels.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    cohort = load_cohort(folder, Layout(**layout))
    cohort.require_usable()
    return [
        [
            case.source.path.relative_to(folder).as_posix(),
            case.target.label,
            case.patient,
            f"{case.pixel_mm:g}",
        ]
        for case in cohort.cases
    ]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace(",", ";")
        .replace("0.5", "0,5")
        .replace("1.25", "1,25")
        .replace("\n", "\r\n")
        .encode("cp1252"),
        CLEAN.replace(",", "\t").encode("utf-16"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("images/", "C:\\Users\\me\\study\\images\\"),
        CLEAN.replace("images/", "").replace(".png", ""),
        CLEAN.replace("images/a", "Images/A"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Images\nexported on Monday,,,\n\n" + CLEAN.replace("\n", "\n,,,\n\n"),
        CLEAN.replace(
            "path,label,patient,pixel_mm", "File Name,DIAGNOSIS,Subject ID,Pixel size (mm)"
        ),
        CLEAN.replace(",", " , "),
        CLEAN.replace("c.png,NA", "c.png, na "),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("c.png,NA", "c.png,NA.\0"),
    ],
)
def test_sheets_as_people_save_them(folder, content):
    assert read(folder, content) == ROWS


def test_a_workbook_keeps_its_cells_as_they_look(folder):
    book = openpyxl.Workbook()
    book.active.append(["Notes on this study"])
    sheet = book.create_sheet()
    for row in (
        ["My cohort"],
        [],
        ["File", "Class", "Patient"],
        ["images/a.png", 1, 12],
        ["images/b.png", 0, "002"],
    ):
        sheet.append(row)
    book.save(folder / "cohort.xlsx")
    assert [(case.target.label, case.patient) for case in load_cohort(folder, Layout()).cases] == [
        ("1", "12"),
        ("0", "002"),
    ]
    book.copy_worksheet(sheet)
    book.save(folder / "cohort.xlsx")
    with pytest.raises(InputError, match="labels on 2 worksheets"):
        load_cohort(folder, Layout())


def test_options_name_the_columns(folder):
    content = CLEAN.replace("path,label,patient", "Bild,Befund,Wer")
    assert (
        read(folder, content, path_column="bild", label_column="Befund", patient_column="Wer")
        == ROWS
    )
    with pytest.raises(TypeError, match="label_colum"):
        read(folder, content, label_colum="Befund")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("bösartig", ""), "row 3, label: the cell is blank"),
        (CLEAN.replace("bösartig", "#N/A"), "row 3, label: the cell is #N/A"),
        (CLEAN.replace(",2,", ",,"), "row 3, patient: the cell is blank"),
        (CLEAN.replace("1.25", "1,25"), "row 4 has 5 cells"),
        (CLEAN.replace("1.25", "thin"), "'thin' is not a pixel size"),
        (CLEAN.replace("bösartig", '"bösartig'), "quotation mark"),
        (CLEAN.replace("label,patient", "class,diagnosis"), "--label-column"),
        (CLEAN.replace("label", "grade"), "no column of labels.*grade"),
        (CLEAN.replace("path", "where"), "no column 'path'.*where"),
        (CLEAN.replace("pixel_mm", "split"), "not train, test or extra"),
        (CLEAN.partition("\n")[0], "no rows"),
        ("", "empty"),
        ("path,mask\nD:/images/a.png,D:/masks/images/a.png", "the scan's own file"),
    ],
)
def test_ambiguous_sheets_name_the_cause(folder, content, message):
    with pytest.raises(InputError, match=message):
        read(folder, content)


def test_all_missing_files_are_listed_and_none_is_guessed(folder):
    save(folder / "masks/x.png", texture(9))
    (folder / "images/b.png").write_bytes(b"broken")
    with pytest.raises(
        InputError, match=r"(?s)2 files.*x\.png: there is no such.*b\.png: it is not"
    ):
        read(folder, CLEAN.replace("images/a.png", "x.png"))
    assert len(noctule.check(folder).unreadable) == 2


def test_a_sheet_past_the_limit_is_refused(folder, monkeypatch):
    monkeypatch.setattr(tables, "MAX_ROWS", 2)
    with pytest.raises(InputError, match="more than 2 rows"):
        read(folder, CLEAN)


@pytest.mark.parametrize("content", ["path" + "," * 200, "path" + ",x" * 30 + "\na" * 9])
def test_the_cell_limit_holds_for_text_files(folder, monkeypatch, content):
    monkeypatch.setattr(tables, "MAX_CELLS", 100)
    with pytest.raises(InputError, match="more than 100 cells"):
        read(folder, content)


@pytest.mark.parametrize("state", ["hidden", "veryHidden"])
def test_a_hidden_worksheet_is_ignored(folder, state):
    book = openpyxl.Workbook()
    for sheet, label in ((book.active, "old"), (book.create_sheet(), "new")):
        sheet.append(["path", "label"])
        sheet.append(["images/a.png", label])
    book.worksheets[0].sheet_state, book.active = state, 1
    book.save(folder / "cohort.xlsx")
    assert load_cohort(folder, Layout()).classes == ("new",)


@pytest.mark.parametrize("encoding", ["gbk", "shift_jis"])
def test_an_assumed_encoding_is_named_and_can_be_given(folder, encoding):
    text = CLEAN.replace("bösartig", "良性").replace("Müller", "3")
    assert read(folder, text.encode(encoding), encoding=encoding)[1][1] == "良性"
    assert "labels.csv is not Unicode, and was assumed" in " ".join(noctule.check(folder).problems)
    for wrong in ("utf-8", "klingon"):
        with pytest.raises(InputError, match=f"cannot be read with --encoding {wrong}"):
            noctule.check(folder, encoding=wrong)
    read(folder, text)
    assert "Unicode" not in " ".join(noctule.check(folder).problems)


def test_two_columns_of_pixel_sizes_name_no_option_that_does_not_exist(tmp_path):
    (tmp_path / "labels.csv").write_text("path,label,pixel size,pixel spacing\na.png,x,1,2\n")
    with pytest.raises(InputError, match=r"Rename one\.$"):
        load_cohort(tmp_path, Layout())
