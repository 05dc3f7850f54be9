import math

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from PIL import Image

from mmlesion.errors import InputError
from mmlesion.io import BOX, DIAMETERS, ELLIPSE, read_lesions, read_predictions, write_table
from mmlesion.io.outputs import validate_output_file
from mmlesion.io.table import csv_reader
from mmlesion.io.table.splits import add_val_split, select_split

CLEAN_CSV = """image,patient,split,spacing_mm,cx,cy,a,b,angle_deg,ignore,site
scans/a.png,007,train,0.75,10.5,20,8,4,30,0,NA
scans/a.png,007,train,0.75,40,20,3,2,0,1,NA
scans/b.png,7,test,0.5,,,,,,0,x
"""
HEADER, *ROWS = CLEAN_CSV.splitlines()
allow_function_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def test_clean_table_parses_to_expected_values(write_csv):
    rows = read_lesions(write_csv(CLEAN_CSV))
    assert rows["patient"].tolist() == ["007", "007", "7"]
    assert rows["site"].tolist() == ["NA", "NA", "x"]
    assert rows["ignore"].tolist() == [0, 1, 0]
    assert rows.loc[0, ELLIPSE].tolist() == [10.5, 20, 8, 4, 30]
    assert rows.loc[0, "x2"] == pytest.approx(10.5 + math.sqrt(64 * 0.75 + 16 * 0.25))
    assert rows.loc[2, ELLIPSE + BOX].isna().all()


@pytest.mark.parametrize(
    "text",
    [
        pytest.param("\ufeff" + CLEAN_CSV.replace("\n", "\r\n"), id="Windows"),
        pytest.param(CLEAN_CSV.replace(",", "\t"), id="tabs"),
        pytest.param(CLEAN_CSV.replace(",", ";").replace("0.", "0,"), id="decimal commas"),
        pytest.param(CLEAN_CSV.replace(",", " , "), id="spaces"),
        pytest.param("\n".join([HEADER.upper().replace("_", " "), *ROWS]), id="header case"),
        pytest.param("Lesions, by image\n\n" + CLEAN_CSV, id="title"),
        pytest.param("\n\n,,,\n".join([HEADER, *ROWS]), id="empty rows"),
        pytest.param(
            "\n".join(["," + HEADER] + [f"{n},{r}" for n, r in enumerate(ROWS)]), id="index"
        ),
        pytest.param("\n".join([HEADER, ROWS[0], HEADER, *ROWS[1:]]), id="joined files"),
        pytest.param(CLEAN_CSV.replace("/", "\\"), id="backslashes"),
        pytest.param(CLEAN_CSV.replace("1,NA", "TRUE,NA").replace("train", "Training"), id="words"),
        pytest.param(CLEAN_CSV.replace("007,train,0.75,40", ",,,40"), id="image facts typed once"),
    ],
)
def test_csv_dialects_read_like_clean_table(write_csv, text):
    pd.testing.assert_frame_equal(
        read_lesions(write_csv(text, "saved.csv")), read_lesions(write_csv(CLEAN_CSV))
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN_CSV.replace("40,20,3", "40,,3"), "row 3: cy is empty"),
        ("Title\n\n" + CLEAN_CSV.replace("40,20", "4O,20"), "row 5: cx is '4O': not a number"),
        (CLEAN_CSV.replace("40,20", "inf,20"), "row 3: cx .* not a finite"),
        (CLEAN_CSV.replace("8,4,30", "8,-4,30"), "row 2: a and b must be positive"),
        (CLEAN_CSV.replace("angle_deg", "angle"), "no column angle_deg"),
        (CLEAN_CSV.replace("ignore", "ignored"), "rename it to 'ignore'"),
        (CLEAN_CSV.replace("0,1,NA", "0,maybe,NA"), "row 3: ignore is 'maybe'"),
        (CLEAN_CSV.replace(",7,", ",007,"), r"007 is in train \(row 2\) and test \(row 4\)"),
        (CLEAN_CSV.replace("0.75,40", "0.8,40"), "row 3: .* another spacing_mm"),
        (CLEAN_CSV.replace("0.5,,", "0,,"), "row 4: spacing_mm"),
        (CLEAN_CSV.replace("scans/b.png", ""), "row 4: image is empty"),
        (CLEAN_CSV.replace(",x", ",x,y"), "row 4: more cells"),
        (CLEAN_CSV.replace(",x", ",x,y,z"), "line 4"),
        (CLEAN_CSV.replace("site", "CX"), "cx appears twice"),
        ("image,xmin,ymin,xmax,ymax\na,1,2,3,4", "not lesion table columns"),
        ("image,x1,y1,x2,y2\na,50,50,10,10", "row 2: a box needs x1 < x2"),
        ('image,x1,y1,x2,y2\na,5,5,"1,234",10', "decimals or thousands"),
        ("image;x1;y1;x2;y2\na;5,5;5;1.234;10", "decimals or thousands"),
        ("image;x1;y1;x2;y2\na;5,5;-1.000;9;10", "decimals or thousands"),
        ("image,outline\na,1 2 3 4 5", "row 2: `outline` must be pairs"),
        ("image,outline\na,0 0 1 1 2 2", "row 2: `outline` encloses no area"),
        ("image,mask\na,gone.png", "row 2: .*gone.png does not exist"),
        ("image,split\na,train\na,test", "a is in train"),
        ("file,x1\na,1", "no header row with the column 'image'"),
        (HEADER, "no rows"),
        ("", "no header"),
    ],
)
def test_invalid_table_error_names_file_row_and_cause(write_csv, text, message):
    with pytest.raises(InputError, match=rf"lesions\.csv.*{message}"):
        read_lesions(write_csv(text))


def test_oversized_tables_are_rejected(write_csv, monkeypatch):
    path = write_csv(CLEAN_CSV)
    monkeypatch.setattr(csv_reader, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="limit"):
        read_lesions(path)
    monkeypatch.undo()
    monkeypatch.setattr(csv_reader, "MAX_ROWS", 1)
    with pytest.raises(InputError, match="rows; the limit is 1"):
        read_lesions(path)


@pytest.mark.parametrize(
    ("encoding", "separator", "name"),
    [("cp1252", ";", "a.csv"), ("utf-16", "\t", "a.txt"), ("utf-8", ",", "a.csv")],
)
def test_excel_encodings_read_identically(tmp_path, encoding, separator, name):
    text = '"image",patient,x1,y1,x2,y2\r\nGröße.png,Šárka €,1,2,30,40\r\n'.replace(",", separator)
    (tmp_path / name).write_bytes(text.encode(encoding))
    row = read_lesions(tmp_path / name).loc[0]
    assert row[["image", "patient", "x2"]].tolist() == ["Größe.png", "Šárka €", 30]


def test_explicit_geometry_is_preserved_and_rest_is_derived_by_priority(write_csv, tmp_path):
    mask = np.zeros((20, 30), np.uint8)
    mask[4:10, 6:24] = 1
    Image.fromarray(mask).save(tmp_path / "mask.png")
    diameters = dict(zip(DIAMETERS, [50, 40, 50, 60, 47, 50, 53, 50], strict=True))
    box, outline = dict(zip(BOX, [0, 0, 8, 4], strict=True)), {"outline": "6 4 24 4 24 10 6 10"}
    geometries = [
        diameters | outline | box,
        diameters,
        outline | box,
        outline,
        {"mask": "mask.png"},
        box,
    ]
    rows = read_lesions(write_csv(pd.DataFrame(geometries).assign(image=list("abcdef")).to_csv()))
    upright, bar = [50, 50, 10, 3, -90], [15, 7, 18 / 3**0.5, 6 / 3**0.5, 0]
    np.testing.assert_allclose(
        rows[ELLIPSE], [upright, upright, bar, bar, bar, [4, 2, 4, 2, 0]], atol=1e-9
    )
    small, tight = [0, 0, 8, 4], [6, 4, 24, 10]
    np.testing.assert_allclose(rows[BOX], [small, [47, 40, 53, 60], small, tight, tight, small])


def test_self_intersecting_outline_loops_do_not_cancel(write_csv):
    bow_tie = read_lesions(write_csv("image,outline\na,-6 -2 6 2 6 -2 -6 2"))
    # Two triangles with their tips at the origin: variances 36 / 2 and 4 / 6.
    np.testing.assert_allclose(
        bow_tie[ELLIPSE], [[0, 0, 2 * 18**0.5, 2 * (2 / 3) ** 0.5, 0]], atol=1e-9
    )


def test_predictions_require_both_score_and_shape(write_csv):
    with pytest.raises(InputError, match="row 3: a detection has no score"):
        read_predictions(write_csv("image,x1,y1,x2,y2,score\na,0,0,1,1,0.5\na,0,0,1,1,"))
    with pytest.raises(InputError, match="row 2: a score has no ellipse or box"):
        read_predictions(write_csv("image,x1,y1,x2,y2,score\na,,,,,0.5"))


@allow_function_fixtures
@given(
    st.lists(
        st.text("ab=+-@'\";, é\n", min_size=1).map(str.strip).filter(bool),
        min_size=1,
        max_size=5,
        unique=True,
    ),
    st.floats(1e-3, 1e4),
)
def test_text_round_trips_and_formulas_are_escaped(tmp_path, names, size):
    path = tmp_path / "out.csv"
    write_table(pd.DataFrame({"image": names, "x1": -1.0, "y1": 0.0, "x2": size, "y2": size}), path)
    assert not any(cell[0] in "=+-@" for cell in pd.read_csv(path)["image"])
    reloaded = read_lesions(path)
    assert reloaded["image"].tolist() == names
    np.testing.assert_allclose(reloaded[BOX], [[-1, 0, size, size]] * len(names), rtol=1e-12)


@allow_function_fixtures
@given(st.integers(0, len(CLEAN_CSV)), st.integers(0, 12), st.text(',;"\n\0-.e9x ', max_size=4))
def test_corrupted_table_loads_or_raises_error_naming_file(write_csv, start, length, noise):
    try:
        rows = read_lesions(write_csv(CLEAN_CSV[:start] + noise + CLEAN_CSV[start + length :]))
    except InputError as error:
        assert "lesions.csv" in str(error)
    else:
        assert (rows["cx"].isna() == rows["x2"].isna()).all()


def test_failed_write_preserves_old_file_and_removes_temporary_file(write_csv, monkeypatch):
    path = write_csv(CLEAN_CSV)

    def write_partially(self, temporary_path, **_):
        temporary_path.write_text("image,pat")
        raise OSError("disk full")

    monkeypatch.setattr(pd.DataFrame, "to_csv", write_partially)
    with pytest.raises(OSError, match="disk full"):
        write_table(pd.DataFrame({"image": ["a"]}), path)
    assert [file.read_text() for file in path.parent.iterdir()] == [CLEAN_CSV]


def test_output_may_exist_when_source_is_glob_pattern(write_csv, tmp_path):
    output = write_csv("old", "found.csv")
    validate_output_file(output, tmp_path / "*.ics")
    with pytest.raises(InputError, match="is an input"):
        validate_output_file(output, tmp_path / "*.ics", output)


def test_generated_val_split_groups_by_patient_and_ignores_row_order(write_csv):
    lines = [f"{n}.png,p{n // 2},{'train' if n < 60 else 'test'}" for n in range(80)]
    first, second = (
        select_split(
            add_val_split(read_lesions(write_csv("\n".join(["image,patient,split", *order])))),
            "val",
        )
        for order in (lines, lines[::-1])
    )
    assert first["patient"].value_counts().tolist() == [2, 2, 2]
    assert set(first["image"]) == set(second["image"])
    assert all(int(name[:-4]) < 60 for name in first["image"])
