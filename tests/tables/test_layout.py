"""Which rows of a text file or sheet are the table."""

import bz2
import lzma
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

from ogive.errors import OgiveError

RNG = np.random.default_rng(5)
SALES = pd.DataFrame(
    {
        "shop": [f"shop {k}" for k in range(24)],
        "staff": RNG.integers(3, 60, 24),
        "takings": RNG.uniform(50, 900, 24).round(2),
        "rating": RNG.uniform(1, 5, 24).round(1),
    }
)
HEADER = "shop,staff,takings,rating\n"


def format_sales_rows(start=0, end=24):
    return SALES[start:end].to_csv(index=False, header=False)


def format_total(label, start=0, end=24, rating=""):
    return f"{label},{SALES.staff[start:end].sum()},{SALES.takings[start:end].sum():.2f},{rating}\n"


def format_sections(size, label, start=0, end=24):
    return "".join(
        format_sales_rows(k, k + size) + format_total(label, k, k + size) for k in range(start, end, size)
    )


def format_statistics(*statistics):
    return SALES.drop(columns="shop").agg(list(statistics)).round(3).to_csv(header=False).replace("std", "SD")


WITH_TOTALS = {
    "in another language": format_sales_rows() + format_total("Yhteensä"),
    "without a label": format_sales_rows() + format_total(""),
    "beside a mean": format_sales_rows() + format_total("Alle", rating="3.1"),
    "short": format_sales_rows() + format_total("Total").removesuffix(",\n"),
    "first": format_total("Country") + format_sales_rows(),
    "then remarks": format_sales_rows()
    + format_total("Sum")
    + "\nNotes:,,,\nprovisional,,,\nSource: tills, 2024\n",
    "subtotals": format_sections(6, "Razem"),
    "subtotals of two rows": format_sections(2, "Subtotal") + format_total("Total"),
    "subtotals first": format_total("Land")
    + "".join(format_total("Zone", k, k + 8) + format_sales_rows(k, k + 8) for k in (0, 8, 16)),
    "total first, subtotals last": format_total("Land") + format_sections(8, "Zone"),
    "three tiers": "".join(format_sections(4, "a", k, k + 12) + format_total("b", k, k + 12) for k in (0, 12))
    + format_total("c"),
    "of a longer table": format_sales_rows() + "Total,5000,90000,\n",
    "mean and sd": format_sales_rows() + format_statistics("mean", "std"),
    "total and count": format_sales_rows() + format_total("Total") + format_statistics("count"),
    "mean and total": format_sales_rows() + format_statistics("mean") + format_total("Total"),
    "range": format_sales_rows() + format_statistics("min", "max", "median"),
    "means in another language": format_sales_rows()
    + "\n"
    + format_statistics("mean").replace("mean", "Keskiarvo"),
    "means": format_sales_rows() + f"Average,{SALES.staff.mean():.1f},{SALES.takings.mean():.1f},\n",
}


@pytest.mark.parametrize("european", [False, True])
@pytest.mark.parametrize("form", WITH_TOTALS)
def test_totals_are_left_out_whichever_columns_are_read(read, form, european):
    text = HEADER + WITH_TOTALS[form]
    table = read(text.translate(str.maketrans(",.", ";,")) if european else text)
    pd.testing.assert_frame_equal(table.frame, SALES, check_dtype=False)
    assert any("of totals" in note for note in table.notes)
    assert read(None, ["shop"]).frame.shop.tolist() == SALES.shop.tolist()


@pytest.mark.parametrize("name", ["sum", "Total", "All Saints"])
def test_a_row_that_is_only_named_like_a_total_is_data(read, name):
    table = read(f"{HEADER}{format_sales_rows()}{name},41,700.5,2.2\n")
    assert len(table.frame) == 25 and "counts as data" in table.notes[0]


def test_ordinary_rows_are_never_taken_for_totals(read):
    rng = np.random.default_rng(0)
    kinds = [
        lambda n: rng.poisson(rng.choice([0.3, 2, 40]), n),
        lambda n: rng.normal(size=n).round(rng.integers(1, 7)),
        lambda n: rng.lognormal(3, 2, n).round() * (rng.random(n) < 0.4),
        lambda n: np.resize([0, 250, 500, 750, 1500, 3000], n),
        lambda n: np.arange(1, n + 1),
        lambda n: 2 ** np.arange(n).clip(0, 40),
    ]
    for _ in range(150):
        row_count, kind_indices = (
            rng.choice([4, 9, 30, 400]),
            rng.integers(len(kinds), size=rng.integers(2, 6)),
        )
        frame = pd.DataFrame({f"c{k}": kinds[kind](row_count) for k, kind in enumerate(kind_indices)})
        assert len(read(frame.to_csv(index=False), ["c0"]).frame) == row_count, frame.head(9)


@pytest.mark.parametrize("separator", ["\n", "\n\n"])
def test_data_that_equal_a_statistic_are_kept(read, separator):
    lines = ["answer,a,b", *["Y,1,0", "N,0,1", ",1,1"] * 5, "N,0,0", ",0,0"]
    assert len(read(separator.join(lines)).frame) == 17


def test_a_total_of_one_column_is_left_out(read):
    assert (
        len(read(f"x\n{SALES.takings.to_csv(index=False, header=False)}{SALES.takings.sum():.2f}").frame)
        == 24
    )


def test_values_that_cancel_are_never_taken_for_totals(read):
    rng = np.random.default_rng(1)
    for _ in range(60):
        count, magnitude = rng.choice([5, 8, 30]), rng.choice([1e4, 3e9, 7e12])
        transfers = rng.choice([-1, 1], count) * (magnitude + rng.integers(0, 4, count))
        reversals = np.repeat(rng.uniform(1, magnitude, count).round(2), 4) * np.tile([1, -1, 1, -1], count)
        for amounts in transfers, rng.permuted(reversals.reshape(-1, 4), axis=1).ravel():
            text = "".join(f"account {k},{amount:.2f}\n" for k, amount in enumerate(amounts))
            assert len(read("name,amount\n" + text).frame) == len(amounts), text


def test_a_total_of_gains_and_losses_is_left_out(read):
    amounts = np.random.default_rng(2).normal(300, 1000, 20).round(2)
    text = "".join(f"account {k},{amount}\n" for k, amount in enumerate(amounts))
    assert read(f"name,amount\n{text}Netto,{amounts.sum():.2f}\n").frame.amount.tolist() == amounts.tolist()


@pytest.mark.parametrize(
    "footer",
    [
        "Source: registry,,,\n,,checked by,the manager\n",
        "Note,amounts in euros,,\n",
        ",provisional,,\n",
        "\nExported,2024-01-31,,\n",
        "Checked:,Ann,Approved:,Bo\nfinal,,,\n",
    ],
)
def test_remarks_under_numeric_columns_are_left_out(read, footer):
    table = read(HEADER + format_sales_rows() + footer)
    pd.testing.assert_frame_equal(table.frame, SALES, check_dtype=False)
    assert "of remarks" in table.notes[0]


@pytest.mark.parametrize(
    "cells", ["<5,<50,", "not detected,,", "refused,,", ",,", "n/a,n/a,n/a", "4,not known,"]
)
def test_a_last_row_with_words_can_be_data(read, cells):
    assert len(read(f"{HEADER}{format_sales_rows()}shop 24,{cells}\n").frame) == 25


MEASURES = SALES[["takings", "staff", "rating"]]


def end_header_with(delimiter, frame):
    return frame.to_csv(sep=delimiter, index_label=False).replace("\n", f"{delimiter}\n", 1)


@pytest.mark.parametrize("delimiter", "\t;| ")
@pytest.mark.parametrize("start", [0, 1])
def test_row_numbers_under_a_header_that_ends_in_a_delimiter(read, delimiter, start):
    table = read(end_header_with(delimiter, MEASURES.set_axis(MEASURES.index + start)))
    pd.testing.assert_frame_equal(table.frame, MEASURES, check_dtype=False)


@pytest.mark.parametrize(
    ("delimiter", "frame"),
    [("\t", SALES.set_index("shop")), (",", MEASURES), ("\t", MEASURES.rename(columns={"takings": "week"}))],
)
def test_a_header_that_could_be_shifted_is_refused_with_advice_that_works(read, delimiter, frame):
    text = end_header_with(delimiter, frame)
    with pytest.raises(OgiveError, match="move the delimiter to the front"):
        read(text)
    table = read(delimiter + text.replace(f"{delimiter}\n", "\n", 1))
    pd.testing.assert_frame_equal(table.frame, frame.reset_index(drop=True), check_dtype=False)


@pytest.mark.parametrize("first", ["id", "takings"])
def test_an_unnamed_last_column_shifts_nothing(read, first):
    frame = MEASURES.assign(id=range(1, 25))[[first, "staff", "rating"]]
    text = frame.to_csv(sep="\t", index=False).replace("\trating", "\t", 1)
    pd.testing.assert_frame_equal(read(text).frame, frame[[first, "staff"]], check_dtype=False)


def test_measurements_are_not_row_names(read):
    with pytest.raises(OgiveError, match=r"Line 2 of data\.csv has 3 cells"):
        read(MEASURES.to_csv(sep=";", index=False).replace(";rating", "", 1))


def test_a_tall_file_with_a_title_a_total_and_odd_lines(read):
    body = "".join(f"item {k},{k % 97}.5,{k % 13}\n" for k in range(90_000))
    sums = f"{sum(k % 97 + 0.5 for k in range(90_000))},{sum(k % 13 for k in range(90_000))}"
    table = read(f"Stock\n\nname,x,k\n{body}Kaikki,{sums}\nSource: us\n")
    assert (len(table.frame), table.locate_row(89_999)) == (90_000, "line 90003 of data.csv")
    table = read(f"name,x,k\n{body}  \nlate,1,2,\nlast,3,4\n")
    assert table.frame.name.tolist()[-3:] == ["item 89999", "late", "last"]
    with pytest.raises(OgiveError, match=r"Line 90002 of data\.csv has 2 cells"):
        read(f"name,x,k\n{body}short,1\n{body}")


@pytest.mark.parametrize(
    "units", [",people,€,stars\n", "(name),(n),(EUR),(1-5)\n", "1,2,3,4\n", ",,in 1000 €,\nQ1,Q2,Q3,Q4\n"]
)
def test_units_under_the_header_are_left_out(read, units):
    table = read(HEADER + units + format_sales_rows())
    pd.testing.assert_frame_equal(table.frame, SALES, check_dtype=False)
    assert "of units" in table.notes[0]


PLAIN = SALES.assign(shop=SALES.shop.str.replace(" ", ""))
PROSE = "Takings of 24 shops, as\nreported in May 1987 by owners, who were not checked.\nSee the text here.\n"


@pytest.mark.parametrize(
    "above", ["", "Shops\n", PROSE, PROSE + "\n", PROSE * 12 + "\n", "Four words of title\n\n"]
)
@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("shop staff takings rating ", "{1} {2} {3} {4}"),
        ("  shop staff takings rating ", "{0}  {1} {2}   {3} {4} "),
        ("shop staff takings rating", "{1}\t{2}\t{3}\t{4}"),
        ("shop\tstaff\ttakings\trating", "  {1} {2}  {3} {4}"),
        ("shop\t\tstaff takings\trating", "{1} \t{2}\t\t{3} {4}\t"),
        ("shop\tstaff\ttakings\trating", "{0}\t{1}\t{2}\t{3}\t{4}"),
        ('"shop" "staff" "takings" "rating"', '"{0}" "{1}" {2} {3} {4}'),
        ("shop,staff,takings,rating ", "{1}, {2}, {3}, {4}"),
        ("shop;staff;takings;rating", "{1};{2};{3};{4}"),
    ],
)
def test_white_space_and_prose(read, above, header, row):
    body = "".join(row.format(*cells) + "\n" for cells in PLAIN.itertuples())
    pd.testing.assert_frame_equal(read(f"{above}{header}\n{body}").frame, PLAIN, check_dtype=False)


def test_tabs_keep_empty_cells_and_spaces_within_cells(read):
    gaps = SALES.assign(staff=SALES.staff.mask(SALES.index % 5 == 1))
    pd.testing.assert_frame_equal(read("Two words\n" + gaps.to_csv(index=False, sep="\t")).frame, gaps)


@pytest.mark.parametrize("last", [4, 20])
def test_stray_quotes_are_named(read, last):
    text = (
        (HEADER + format_sales_rows())
        .replace("shop 3,", '"shop 3,')
        .replace(f"shop {last},", f'shop {last}",')
    )
    with pytest.raises(OgiveError, match=r"Line 5 of data\.csv has a quote"):
        read(text)


def test_an_address_may_span_lines(read):
    assert len(read('name,address,x\nAnn,"1 Main St, Apt 4\nSalem, OR",3\nBo,Rome,4\n').frame) == 2


def test_merged_cells_hold_their_value_throughout(read, values, tmp_path):
    book = openpyxl.Workbook()
    for row in ["Title"], ["site", "before", "after"], ["A", 1, 2], [None, 5], ["B", 7, 9]:
        book.active.append(row)
    for cells in "A1:C1", "A3:A4", "B4:C4":
        book.active.merge_cells(cells)
    book.save(tmp_path / "a.xlsx")
    assert values(read(None, name="a.xlsx")) == {"site": [*"AAB"], "before": [1, 5, 7], "after": [2, 5, 9]}


def test_compressed_files(read, tmp_path):
    content = (HEADER + format_sales_rows()).encode()
    for compressed in bz2.compress(content), lzma.compress(content):
        assert read(compressed).frame.takings.equals(SALES.takings)
    with zipfile.ZipFile(tmp_path / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("sales.csv", content)
        archive.writestr("__MACOSX/._sales.csv", "")
    assert read(None, name="a.zip").locate_row(0) == "line 2 of a.zip/sales.csv"
    with zipfile.ZipFile(tmp_path / "a.zip", "a") as archive:
        archive.writestr("more.csv", content)
    with pytest.raises(OgiveError, match=r"holds sales\.csv and more\.csv"):
        read(None, name="a.zip")


@pytest.mark.parametrize("name", ["lipid", "cases", "number", "observed", "ideology"])
def test_a_name_that_only_resembles_an_identifier_is_not_shifted(read, name):
    frame = MEASURES.rename(columns={"takings": name})
    pd.testing.assert_frame_equal(read(end_header_with("\t", frame)).frame, frame, check_dtype=False)


@pytest.mark.parametrize("name", ["id", "subject"])
@pytest.mark.parametrize("row_names", [range(1, 25), SALES.shop], ids=["numbers", "text"])
@pytest.mark.parametrize(
    "identifiers",
    [range(101, 125), [f"P{k}" for k in range(24)], np.repeat([7, 3, 9], [5, 8, 11]), np.tile(range(8), 3)],
    ids=["distinct numbers", "distinct text", "consecutive repeats", "cyclic repeats"],
)
def test_an_identifier_name_that_fits_two_columns_is_ambiguous(read, name, row_names, identifiers):
    frame = pd.DataFrame({name: identifiers, "staff": SALES.staff, "rating": SALES.rating})
    text = end_header_with("\t", frame.set_axis(list(row_names)))
    with pytest.raises(OgiveError, match=f"'{name}' could name the first column or the second"):
        read(text)
    pd.testing.assert_frame_equal(read("\t" + text.replace("\t\n", "\n", 1)).frame, frame, check_dtype=False)
