"""Saved fits. The files in `saved` come from released versions, and must never be rewritten."""

import io
import json
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference import FAMILY_LINK_PAIRS
from support import fit_simulated, simulate_dataset

import ogive
from ogive import storage
from ogive.families import FAMILIES

SAVED_DIRECTORY = Path(__file__).with_name("saved")
FORMULA, TABLE = simulate_dataset("poisson", "log")


@pytest.fixture(scope="module")
def fit():
    return ogive.fit(FORMULA, TABLE, "poisson", draws=400, seed=0)


@pytest.fixture
def path(fit, tmp_path):
    fit.save(tmp_path / "fit.ogive")
    return tmp_path / "fit.ogive"


def rewrite_member(path, member, change):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, change(content) if name == member else content)


def override_fields(**fields):
    return lambda content: json.dumps(json.loads(content) | fields)


def encode_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


@pytest.mark.parametrize(("family", "link"), FAMILY_LINK_PAIRS)
@pytest.mark.parametrize("group_sd", [0, 0.6])
def test_a_loaded_fit_is_the_same_fit(tmp_path, family, link, group_sd):
    fit, table = fit_simulated(family, link, group_sd=group_sd, draws=400)
    fit.save(tmp_path / "fit.ogive")
    loaded = ogive.load(tmp_path / "fit.ogive")
    assert (
        str(loaded) == str(fit) and loaded.summary().equals(fit.summary()) and "credible" in loaded.explain()
    )
    assert loaded.predict(table).equals(fit.predict(table))
    with_data = ogive.load(tmp_path / "fit.ogive", data=table)
    assert with_data.effects().equals(fit.effects()) and with_data.sensitivity().equals(fit.sensitivity())


@pytest.mark.parametrize(
    "family", [name for name in FAMILIES if (SAVED_DIRECTORY / f"1-{name}.csv").exists()]
)
def test_files_of_format_1_still_open(family):
    fit = ogive.load(SAVED_DIRECTORY / f"1-{family}.ogive", data=SAVED_DIRECTORY / "table.csv")
    expected = pd.read_csv(SAVED_DIRECTORY / f"1-{family}.csv")
    actual = fit.predict(pd.read_csv(SAVED_DIRECTORY / "table.csv").head(len(expected)))
    assert fit.family == family and list(actual.columns) == list(expected.columns)
    np.testing.assert_allclose(actual, expected, rtol=1e-9)


@pytest.mark.parametrize(
    "name",
    [
        *(name for name in FAMILIES if name != "cox"),
        "further",
        "censored",
        "errors",
        "smooths",
        "horseshoe",
        "categorical_terms",
        "tobit",
    ],
)
def test_files_of_format_2_still_open(name):
    fit, data = ogive.load(SAVED_DIRECTORY / f"2-{name}.ogive"), pd.read_csv(SAVED_DIRECTORY / "outcomes.csv")
    expected = pd.read_csv(SAVED_DIRECTORY / f"2-{name}.csv")
    np.testing.assert_allclose(fit.predict(data.head(len(expected)))[expected.columns], expected, rtol=1e-9)
    assert len(ogive.load(SAVED_DIRECTORY / f"2-{name}.ogive", data=data).effects()) > 0


@pytest.mark.parametrize("name", ["errors", "tobit", "categorical_terms"])
@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_files_of_format_2_keep_the_priors_that_they_were_fitted_with(name):
    result = ogive.load(SAVED_DIRECTORY / f"2-{name}.ogive", data=SAVED_DIRECTORY / "outcomes.csv")._result
    model, _ = result.rebuild_model(result.build_blocks())
    assert model.choices.descriptions == result.record.priors


@pytest.mark.filterwarnings("ignore::ogive.OgiveWarning")
@pytest.mark.parametrize("terms", ["groups", "splines", "contrasts", "dates", "weights"])
def test_every_kind_of_term_in_format_1_predicts_as_it_did(terms):
    path, data = SAVED_DIRECTORY / f"1-{terms}.ogive", SAVED_DIRECTORY / "terms.csv"
    expected = pd.read_csv(SAVED_DIRECTORY / f"1-{terms}.csv")
    means = [name for name in expected if name.startswith("mean")]
    for actual in ogive.load(path).predict(data), ogive.load(path, data=data).predict(data):
        np.testing.assert_allclose(actual[means].head(len(expected)), expected[means], rtol=1e-9)
    assert len(ogive.load(path, data=data).effects()) > 0


def test_the_data_are_verified_in_any_order_or_format(fit, path, tmp_path):
    TABLE.sample(frac=1, random_state=0).astype({"f": "category"}).to_csv(tmp_path / "table.csv")
    assert ogive.load(path, data=tmp_path / "table.csv").loo().elpd == pytest.approx(fit.loo().elpd)
    swapped = TABLE.assign(x=np.roll(TABLE["x"], 1))
    for other in TABLE[1:], swapped, TABLE.assign(y=TABLE["y"] + (TABLE.index == 7)), TABLE.drop(columns="f"):
        with pytest.raises(ogive.OgiveError, match="not the data that were fitted"):
            ogive.load(path, data=other)
    with pytest.raises(ogive.OgiveError, match="data="):
        ogive.load(path).check()


def test_any_damage_is_noticed_or_harmless(fit, path):
    content, rejected_count = path.read_bytes(), 0
    for position in [*range(0, len(content), 97), *range(len(content) - 200, len(content))]:
        path.write_bytes(content[:position] + bytes([content[position] ^ 4]) + content[position + 1 :])
        try:
            assert ogive.load(path).summary().equals(fit.summary())
        except ogive.OgiveError:
            rejected_count += 1
    assert rejected_count > len(content) // 97 - 10


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("fit.json", override_fields(version=storage.FORMAT_VERSION + 1), "newer ogive"),
        ("fit.json", override_fields(formula="y ~ I(open('made', 'w'))"), "open"),
        ("fit.json", override_fields(formula="y ~ x"), "damaged"),
        ("fit.json", lambda content: content.replace(b'"notes": []', b'"notes": null'), "damaged"),
        ("fit.json", override_fields(draws=10**12), "damaged"),
        ("fit.json", override_fields(record={"rows": "many"}), "damaged"),
        ("fit.json", lambda content: b" " * (storage.MAX_JSON_BYTES + 1), "beyond the limit"),
        ("fit.json", lambda content: b"[" * 10**6, "damaged"),
        ("parameters.npy", lambda content: encode_npy(np.array([{}], dtype=object)), "damaged"),
        ("parameters.npy", lambda content: content[:-8], "damaged"),
    ],
)
def test_a_bad_file_gets_a_clear_error(path, member, change, message):
    rewrite_member(path, member, change)
    with pytest.raises(ogive.OgiveError, match=message):
        ogive.load(path)


def test_no_output_replaces_an_input(tmp_path):
    TABLE.to_csv(source := tmp_path / "table.csv")
    (link := tmp_path / "link.csv").symlink_to(source)
    before, fit = source.read_bytes(), ogive.fit("y ~ x", source, "poisson", draws=400)
    for write, target in (fit.save, source), (fit.save, link), (fit.report, source):
        with pytest.raises(ogive.OgiveError, match="is an input"):
            write(target)
    assert source.read_bytes() == before


def test_a_failed_write_leaves_the_old_file(fit, path, monkeypatch):
    def raise_disk_full(*arguments, **options):
        raise OSError(28, "No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(np.lib.format, "write_array", raise_disk_full)
    with pytest.raises(ogive.OgiveError, match="No space left"):
        fit.save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_the_file_holds_no_value_or_label_that_predictions_do_not_need(tmp_path):
    table = TABLE.assign(name="private", y=TABLE["y"] + 0.123456).set_axis(
        [f"patient {k}" for k in range(200)]
    )
    ogive.fit("y ~ f", table, draws=400).save(path := tmp_path / "fit.ogive")
    assert not any(text in path.read_bytes() for text in (b"private", b"patient", b".123456"))


def test_a_change_in_the_last_digits_of_large_numbers_is_noticed(tmp_path):
    table = TABLE.assign(x=1e9 + TABLE["x"])
    ogive.fit("y ~ x", table, "poisson", draws=400).save(path := tmp_path / "fit.ogive")
    assert ogive.load(path, data=table.assign(x=np.nextafter(table["x"], 0))).family == "poisson"
    with pytest.raises(ogive.OgiveError, match="not the data"):
        ogive.load(path, data=table.assign(x=np.roll(table["x"], 1)))


def test_a_report_does_not_replace_the_saved_fit(path):
    with pytest.raises(ogive.OgiveError, match="is an input"):
        ogive.load(path).report(path)


def test_dates_and_compared_values_stay_out_of_the_file_and_other_columns_out_of_a_pickle(tmp_path):
    born = pd.date_range("1950-01-01", periods=200, freq="97D")
    mail = [f"user{k % 50}@example.org" for k in range(200)]
    TABLE.assign(born=born, mail=mail, secret="private").to_csv(source := tmp_path / "table.csv")
    fit = ogive.fit("y ~ year(born) + I(lower(mail) == 'user7@example.org')", source, draws=400)
    fit.save(path := tmp_path / "fit.ogive")
    assert set(re.findall(rb"user\d+@|\d{4}-\d\d-\d\d", path.read_bytes())) == {b"user7@"}
    assert ogive.load(path, source).effects().equals(fit.effects())
    assert b"private" not in pickle.dumps(fit)


def test_a_write_protected_file_is_kept(fit, path):
    path.chmod(0o444)
    with pytest.raises(ogive.OgiveError, match="write-protected"):
        fit.save(path)


def test_names_that_start_with_a_tilde(fit, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "~table.csv").write_text(TABLE.to_csv())
    fit.save("~fit.ogive")
    assert ogive.load("~fit.ogive", "~table.csv").family == "poisson"
