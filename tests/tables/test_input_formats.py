"""The same cells give the same design from every input format, in a fit and at prediction."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyreadstat
import pytest
from design.design_helpers import build_design, read_cases
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import ogive
from ogive import OgiveError
from ogive.design.builder import DesignBuilder
from ogive.families import get_family_class
from ogive.formula.formula import parse_formula
from ogive.results.data import FittedData
from ogive.tables.partitioned import open_data

pytestmark = pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
ROW_COUNT = 30
DAYS = pd.date_range("2023-01-13", periods=20, freq="19D")
# Each kind of column: its values, and the terms that use it.
KINDS = {
    "float": (np.linspace(-40, 900, 27).round(2).tolist(), ["{}", "scale({})", "I({} > 99)"]),
    "count": (list(range(5)), ["{}", "C({})", "(1 | {})", "I({} %in% c(1, 3))"]),
    "money": ([f"${k * 731:,}" for k in range(1, 18)], ["{}", "log({})"]),
    "share": ([f"{k}%" for k in range(5, 99, 6)], ["{}"]),
    "noted": ([*map(str, range(10, 30)), "NA", "."], ["{}"]),
    "flag": ([True, False], ["{}", "C({})"]),
    "word": (["Zürich", "Zu\u0308rich", "a, b", 'say "no"', "x;y"], ["{}", "(1 | {})", "I({} == 'x;y')"]),
    "plot": (["1.1", "1.10", "1.2", "1.20"], ["C({})", "(1 | {})", "I({} == '1.1')"]),
    "padded": (["001", "002", "010"], ["C({})", "(1 | {})"]),
    "long": ([str(10**17 + k) for k in range(4)], ["C({})", "(1 | {})"]),
    "date": (DAYS.tolist(), ["days({})", "month({})"]),
    "written": (DAYS[DAYS.day > 12].strftime("%d/%m/%Y").tolist(), ["days({})", "weekday({})"]),
}


def create_inputs(frame, directory):
    frame.to_csv(directory / "a.csv", index=False)
    frame.to_csv(directory / "b.csv", index=False, sep=";", decimal=",", encoding="utf-16")
    frame.to_excel(directory / "a.xlsx", index=False, startrow=2)
    frame.to_parquet(directory / "a.parquet")
    for name in "csv", "parquet":
        (directory / name).mkdir()
        for k, part in enumerate([frame[:11], frame[11:]]):
            getattr(part, f"to_{name}")(directory / name / f"{k}.{name}", index=False)
    arrow = pa.Table.from_pandas(frame)
    in_memory = [frame.astype(object), frame.to_dict("list"), arrow, pl.from_arrow(arrow)]
    return [*in_memory, dd.from_pandas(frame, npartitions=3), *sorted(directory.iterdir())]


def compute_design(text, data):
    source, family = open_data(data), get_family_class("gaussian")("identity", ())
    formula = parse_formula(text, source.columns)
    cases = FittedData.from_source(source, formula.variable_uses, None).cases
    design = DesignBuilder(formula, cases).build_design(None)
    blocks = cases.collect(lambda part: design.build_predictor_block(part, family))
    matrices = [np.vstack([block.matrix, *(labels.codes for labels, _ in block.groups)]) for block in blocks]
    return [column.name for column in design.columns], design.group_levels, np.hstack(matrices)


@settings(derandomize=True, max_examples=25, deadline=None, suppress_health_check=list(HealthCheck))
@given(st.lists(st.sampled_from(list(KINDS)), min_size=1, max_size=4, unique=True), st.integers(0, 999))
def test_any_table_gives_the_same_design_in_every_format(tmp_path_factory, kinds, seed):
    rng = np.random.default_rng(seed)
    frame, terms = pd.DataFrame({"y": rng.normal(size=ROW_COUNT).round(2)}), []
    for kind in kinds:
        values, uses = KINDS[kind]
        column = pd.Series([values[k % len(values)] for k in rng.permutation(ROW_COUNT)])
        frame[kind] = column.convert_dtypes().mask(np.arange(ROW_COUNT) == rng.integers(2 * ROW_COUNT))
        terms.append(rng.choice(uses).format(kind))
    formula = f"y ~ {' + '.join(terms)}"
    names, groups, matrix = compute_design(formula, frame)
    for data in create_inputs(frame, tmp_path_factory.mktemp("routes")):
        actual = compute_design(formula, data)
        assert actual[:2] == (names, groups), (formula, data)
        np.testing.assert_allclose(actual[2], matrix, atol=1e-12, err_msg=f"{formula} from {data}")


def make_frame(values, rows=24):
    return pd.DataFrame({"y": np.sin(np.arange(rows)), "v": [values[k % len(values)] for k in range(rows)]})


def write_csv(frame, path):
    frame.to_csv(path, index=False)
    return path


@pytest.mark.parametrize("term", ["v", "C(v)", "(1 | v)"])
def test_new_rows_are_read_as_the_fitted_ones_were(tmp_path, term):
    frame = make_frame(["01", "-", "NA", "2.50", "x", "y", "z"])
    fit = ogive.fit(f"y ~ {term}", frame, draws=40)
    for row in range(4):
        actual = fit.predict(write_csv(frame[row : row + 1], tmp_path / "new.csv"))
        assert actual["mean"].item() == pytest.approx(fit.predict()["mean"][row])


def test_a_number_finds_its_label_but_another_text_does_not(tmp_path):
    built = build_design("y ~ (1 | v)", write_csv(make_frame(["007", "1.1", "2.50"]), tmp_path / "a.csv"))
    [grouping] = built.design.groupings
    assert grouping.levels == ("1.1", "2.50", "007")
    for new, codes in ([7, 2.5], [2, 1]), (["1.10", "007"], [3, 2]):
        assert (
            grouping.compute_labels(read_cases({"v": new}, built.design.get_uses("v")), {}).codes.tolist()
            == codes
        )


def test_a_level_called_other_takes_in_no_new_ones():
    with pytest.raises(OgiveError, match="fitted levels"):
        build_design("y ~ v", make_frame(["(other)", "a"])).code_rows({"v": ["b"]})


def test_long_identifiers_beside_a_gap():
    ids = [2**60, 2**60 + 1, None] * 8
    for column in ids, pa.array(ids), pd.array(ids, "Int64"):
        assert (
            len(build_design("y ~ (1 | v)", {"y": np.arange(24.0), "v": column}).design.group_levels["v"])
            == 2
        )
    with pytest.raises(OgiveError, match="as floats"):
        build_design("y ~ (1 | v)", make_frame([1e17, 2e17]))


@pytest.mark.parametrize("term", ["v", "(1 | v)", "I(v == 'Ann')"])
@pytest.mark.parametrize("twin", ["Ann.", "A\u200bnn", "\u24b6nn"])
def test_levels_that_are_nearly_alike_get_a_note(term, twin):
    assert "spelt nearly alike" in build_design(f"y ~ {term}", make_frame(["Ann", twin, "Bo"])).notes[0]


def test_parquet_categories_of_numbers(tmp_path):
    make_frame([3, 2, 1]).astype({"v": pd.CategoricalDtype([3, 2, 1], True)}).to_parquet(
        tmp_path / "a.parquet"
    )
    for data in tmp_path / "a.parquet", tmp_path:
        fit = ogive.fit("y ~ v", data, draws=40)
        assert list(fit.draws)[1:3] == ["v[T.2]", "v[T.3]"] and "lost the order" in fit.notes[0]
        with pytest.raises(OgiveError, match=r"not known.*order="):
            ogive.fit("v ~ y", data, "ordinal")
    assert build_design("v ~ y", tmp_path / "a.parquet", "ordinal", order=[3, 2, 1]).y[:3].tolist() == [
        0,
        1,
        2,
    ]


@pytest.mark.parametrize(
    ("name", "write"), [("a.dta", pyreadstat.write_dta), ("a.sav", pyreadstat.write_sav)]
)
def test_codes_and_variable_labels(tmp_path, name, write):
    value_labels = {"v": {1: "never", 2: "often", 5: "always"}}
    write(
        make_frame([1, 2, 5]),
        tmp_path / name,
        variable_value_labels=value_labels,
        column_labels={"v": "Visits"},
    )
    built = build_design("y ~ log(v)", tmp_path / name)
    np.testing.assert_allclose(built.matrix[:3, 1], np.log([1, 2, 5]))
    np.testing.assert_allclose(built.code_rows(tmp_path / name), built.matrix)
    assert build_design("y ~ v", tmp_path / name).names[1:] == ["v[T.often]", "v[T.always]"]
    assert ogive.read(tmp_path / name).read(["y", "V"]).labels == {"V": "Visits"}
