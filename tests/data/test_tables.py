import numpy as np
import pytest

from deepperm.data import RankTable
from deepperm.data.table import Table
from tests.samples import write_image, write_shades

CLEAN = "file,Age\na.png,1.5\nb é.png,\nc.png,-20\n"


def read(tmp_path, text, saved_as="utf-8", **options):
    (tmp_path / "t.csv").write_bytes(text.encode(saved_as))
    table = Table(tmp_path / "t.csv", ["file"], **options)
    return table.columns["file"], np.nan_to_num(table.numbers("age"), nan=99).tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n").strip(),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace("1.5", "1,5"),
        CLEAN.replace("1.5", '"1,5"').replace("-", "−"),
        CLEAN.replace("file,Age", " FILE , age ").replace("png,\n", "png, n/a\n"),
        "My labels, second try\n\n" + CLEAN.replace("\nc", "\n,\n\nc"),
        "sep=;\n" + CLEAN.replace(",", ";").replace("\n", ";;\n"),
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == (["a.png", "b é.png", "c.png"], [1.5, 99, -20])


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_a_setting(tmp_path, encoding):
    with pytest.raises(ValueError, match=r"data\.encoding"):
        read(tmp_path, CLEAN, encoding)
    assert read(tmp_path, CLEAN, encoding, encoding=encoding) == read(tmp_path, CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file;age\na;1,234\nb;5", "line 2: '1,234' could be 1234 or 1.234: set data.decimal"),
        ("file,age\na,1\nb,1,5", "line 3: there are more cells"),
        ("file,age,\na,1,\nb,1,5", "line 3: there are more cells"),
        ("file,age\na,1\nb,old", "line 3: 'old' in column age"),
        ("file,age,Age\na,1,2", "same heading"),
        ("name,age\na,1", "no row of headings with file"),
        ("file,age\n", "no rows"),
    ],
)
def test_doubt_is_an_error_that_names_the_cause(tmp_path, text, message):
    with pytest.raises(ValueError, match=message):
        read(tmp_path, text)


def ranked(folder, *lines, **options):
    (folder / "t.csv").write_text("\n".join(lines))
    return RankTable(str(folder), str(folder / "t.csv"), size=8, **options)


def names_in(data):
    return {name: set(map(split.images.name, range(len(split.images)))) for name, split in data.splits.items()}


def test_a_row_an_image_gives_what_a_row_a_class_does(tmp_path):
    rows = [f"{name.split('/')[1]},{k},{k // 2 if k else ''}" for name, k in write_shades(tmp_path)]
    by_image = ranked(tmp_path, "file,a,b", *reversed(rows), length=2)
    by_class = ranked(tmp_path, "class,a,b", "c0,0,", "C1,1,0", "c2,2,1", "c3,3,1", length=2)
    assert names_in(by_image) == names_in(by_class)
    np.testing.assert_array_equal(by_image.splits["test"].targets, by_class.splits["test"].targets)
    assert np.isnan(by_image.splits["test"].targets[0]).tolist() == [False, True]


def test_groups_never_straddle(tmp_path):
    rows = [f"{name},{n},g{n // 4}" for n, (name, _) in enumerate(write_shades(tmp_path))]
    homes = [
        {int(name[3]) * 10 + int(name[5]) >> 2 for name in names}
        for names in names_in(ranked(tmp_path, "file,a,group", *rows)).values()
    ]
    assert sum(map(len, homes)) == len(set.union(*homes)) == 10
    with pytest.raises(ValueError, match="group 'g0' is in both"):
        ranked(tmp_path, "file,a,group,split", rows[0] + ",test", *(row + ",train" for row in rows[1:]))


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("gone.png,1", "line 42: 'gone.png' names no images"),
        ("0_0.png,3", "line 42: c0/0_0.png has other labels on line 2"),
        ("twin.png,1", "names 2 images"),
    ],
)
def test_bad_rows_are_named(tmp_path, row, message):
    rows = [f"{name},{k}" for name, k in write_shades(tmp_path)]
    write_image(tmp_path / "c0/twin.png")
    write_image(tmp_path / "c1/twin.png")
    assert names_in(ranked(tmp_path, "file,a", *rows, rows[0])) == names_in(ranked(tmp_path, "file,a", *rows))
    with pytest.raises(ValueError, match=message):
        ranked(tmp_path, "file,a", *rows, row)


@pytest.mark.parametrize("sparse", [True, False])
def test_comparisons_are_split_by_image(tmp_path, sparse):
    images = write_shades(tmp_path)
    pairs = (
        [(images[n], images[-n - 1]) for n in range(20)]
        if sparse
        else [(a, b) for a in images for b in images if a != b]
    )
    verdicts = {-1: "second", 0: "Equal", 1: "first"}
    data = ranked(
        tmp_path,
        "first,second,attribute,more",
        *(f"{a},{b},light,{verdicts[np.sign(j - k)]}" for (a, j), (b, k) in pairs),
    )
    names = names_in(data).values()
    assert sum(map(len, names)) == len(set.union(*names)) == 40
    for split in data.splits.values():
        for first, second, _, sign in split.targets:
            assert sign == np.sign(int(split.images.name(first)[1]) - int(split.images.name(second)[1]))


def test_spellings_that_look_alike_are_one_attribute_or_group(tmp_path):
    names = [name for name, _ in write_shades(tmp_path)]
    spellings = ["très clair", "Très\xa0clair", "tre\u0300s  clair"]
    rows = [f"{a},{b},{spellings[n % 3]},first" for n, (a, b) in enumerate(zip(names[::2], names[1::2], strict=True))]
    assert ranked(tmp_path, "first,second,attribute,more", *rows).facts["attributes"] == ["très clair"]
    rows = [f"{name},{n},{spellings[n > 0]},{'train' if n else 'test'}" for n, name in enumerate(names)]
    with pytest.raises(ValueError, match="is in both"):
        ranked(tmp_path, "file,a,group,split", *rows)


def test_remarks_are_passed_over_and_a_total_is_refused(tmp_path):
    rows = [f"{name},{k},looks fine" for name, k in write_shades(tmp_path)]
    data = ranked(tmp_path, "file,a,Remarks", *rows)
    assert data.facts["attributes"] == ["a"]
    assert "passed over: remarks" in data.survey()[-1]
    with pytest.raises(ValueError, match="line 42: 'Total'"):
        ranked(tmp_path, "file,a,Remarks", *rows, "Total,60")
