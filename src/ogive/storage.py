"""The .ogive file: a zip of JSON and .npy, with no pickle and no rows of the data."""

import json
import zipfile
from dataclasses import asdict, replace
from functools import partial
from types import UnionType
from typing import Any, get_args, get_origin, get_type_hints

import numpy as np

from ogive.design.design import Design, Profile, adapt_family_to_formula
from ogive.design.profiles import build_label_profile
from ogive.errors import OgiveError
from ogive.families import get_family_class
from ogive.fitting import MIN_DRAW_COUNT
from ogive.formula.expression import Categorical, Variable
from ogive.formula.formula import Formula, list_variables, parse_formula
from ogive.formula.terms import MAX_DESIGN_COLUMNS
from ogive.inference.runner import MAX_STORED_VALUES, PosteriorSample, compute_convergence
from ogive.model.layout import Layout
from ogive.numerics import Array
from ogive.output import PathLike, expand_user, write_atomically
from ogive.results.fingerprint import Fingerprint
from ogive.results.result import MAX_DRAW_COUNT, Record, Result
from ogive.samplers.base import CHAIN_COUNT, RunStatistics
from ogive.tables.sampling import SamplingDesign
from ogive.text import escape_controls
lazy from ogive.design.matrices import restore_matrices, serialise_matrices

FORMAT_VERSION = 3
MAX_JSON_BYTES = 32_000_000
MAX_FILE_BYTES = 8 * (MAX_STORED_VALUES + MAX_DRAW_COUNT) + 2 * MAX_JSON_BYTES


def save_result(result: Result, path: PathLike) -> None:
    design, sampled = result.design, result.sampled
    matrices, arrays = serialise_matrices(design.matrices) if design.matrices else ({}, {})
    description = {
        "format": "ogive",
        "version": FORMAT_VERSION,
        "formula": design.formula.text,
        "columns": design.formula.columns,
        "weights": design.weights,
        "family": {
            "name": result.family.name,
            "link": result.family.link_name,
            "levels": result.family.levels,
            "causes": result.family.causes,
        },
        "transforms": design.states,
        "levels": design.levels,
        "bases": design.bases,
        "groups": design.group_levels,
        "matrices": matrices,
        "reference_terms": design.has_reference_predictor,
        "variables": {name: asdict(profile) for name, profile in design.profiles.items()},
        "parameters": result.names.all,
        "draws": result.draw_count,
        "draws_with_effects": result.with_effects.draw_count,
        "sampler": sampled.sampler,
        "statistics": sampled.statistics._asdict(),
        "fingerprint": result.fingerprint._asdict(),
        "record": asdict(result.record),
    }
    text = json.dumps(description, indent=1)
    if len(text) > MAX_JSON_BYTES:
        raise OgiveError(
            f"The fit's labels take {len(text):,} bytes, beyond a saved fit's limit of {MAX_JSON_BYTES:,}."
        )
    arrays |= {"parameters": sampled.parameters, "log_prior": sampled.log_prior}
    arrays |= {f"effects_{k}": effects for k, effects in enumerate(sampled.effects)}
    with (
        write_atomically(path, result.input_paths) as temporary_path,
        zipfile.ZipFile(temporary_path, "w") as archive,
    ):
        archive.writestr(zipfile.ZipInfo("fit.json"), text)
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.lib.format.write_array(
                    member, np.ascontiguousarray(array, "<f8"), (1, 0), allow_pickle=False
                )


def load_result(path: PathLike) -> Result:
    name = escape_controls(path)
    try:
        with zipfile.ZipFile(expand_user(path)) as archive:
            sizes = {member.filename: member.file_size for member in archive.infolist()}
            if sum(sizes.values()) > MAX_FILE_BYTES or sizes["fit.json"] > MAX_JSON_BYTES:
                raise OgiveError(
                    f"it is beyond the limit of {MAX_FILE_BYTES:,} bytes, or {MAX_JSON_BYTES:,} of JSON"
                )
            description = json.loads(archive.read("fit.json"))
            if description["format"] != "ogive":
                raise ValueError("its format is not ogive's")
            if description["version"] > FORMAT_VERSION:
                raise OgiveError(
                    f"a newer ogive saved it, in format {escape_controls(description['version'])}. Upgrade "
                    "ogive"
                )
            return replace(
                _restore_result(description, archive), input_paths=(str(expand_user(path).absolute()),)
            )
    except OgiveError as error:
        raise OgiveError(f"Cannot load {name}: {str(error).rstrip('.')}.") from None
    except (FileNotFoundError, IsADirectoryError, PermissionError) as error:
        raise OgiveError(f"Cannot load {name}: {error.strerror}.") from None
    except Exception as error:  # a corrupt file can raise many exception types
        raise OgiveError(
            f"Cannot load {name}: it is damaged, or is not a saved fit ({escape_controls(error)[:200]})."
        ) from error


def _restore_result(saved: dict[str, Any], archive: zipfile.ZipFile) -> Result:
    def read_labels(key: str) -> dict[str, tuple[str, ...]]:
        return {name: tuple(map(str, values)) for name, values in saved[key].items()}

    formula = parse_formula(saved["formula"], saved["columns"])
    profiles = {
        name: _restore_profile(saved, formula, name) for name in list_variables(formula.list_inputs())
    }
    family_class, draws = get_family_class(saved["family"]["name"]), saved["draws"]
    levels, causes = (tuple(map(str, saved["family"].get(key, ()))) for key in ("levels", "causes"))
    family = adapt_family_to_formula(family_class(saved["family"]["link"], levels, causes=causes), formula)
    design = Design(
        formula,
        saved["weights"],
        saved["transforms"],
        read_labels("levels"),
        read_labels("bases"),
        read_labels("groups"),
        profiles,
        family.predictor_names,
    )
    if matrices := saved.get("matrices"):
        design = replace(design, matrices=restore_matrices(matrices, partial(_read_array, archive)))
    family = design.adapt_family(family)
    if saved.get("reference_terms"):
        design = design.add_reference_predictor(family)
    names, effect_draw_count = (
        Layout.from_design(design, family).names.all,
        saved.get("draws_with_effects", draws),
    )
    if (
        names != saved["parameters"]
        or not MIN_DRAW_COUNT <= draws <= MAX_DRAW_COUNT
        or draws // CHAIN_COUNT % (draws / effect_draw_count)
        or family.link not in family_class.links
    ):
        raise ValueError("its parameters do not match its formula")

    parameters = _read_array(archive, "parameters", (len(names), CHAIN_COUNT, draws // CHAIN_COUNT))
    effects = [
        _read_array(archive, f"effects_{k}", (*shape, effect_draw_count))
        for k, shape in enumerate(design.effect_shapes)
    ]
    sampled = PosteriorSample(
        parameters,
        effects,
        _read_array(archive, "log_prior", (draws,)),
        compute_convergence(parameters),
        str(saved["sampler"]),
        _construct_validated(RunStatistics, saved.get("statistics", {})),
    )
    if sampling := saved["record"].get("sampling"):
        _construct_validated(SamplingDesign, sampling)
    return Result(
        design,
        family,
        sampled,
        _construct_validated(Record, saved["record"]),
        None,
        _construct_validated(Fingerprint, saved["fingerprint"]),
    )


def _restore_profile(saved: dict[str, Any], formula: Formula, name: str) -> Profile:
    fields = saved["variables"][name]
    fields = fields | {"levels": fields["levels"] and tuple(fields["levels"])}
    fields["values"] = tuple(sorted(map(float, fields.get("values", ()))))
    profile = _construct_validated(Profile, fields)
    # Format 1 listed dates as levels, up to a limit. Unless they are a factor, use their range instead.
    is_factor = any(isinstance(f, Categorical) and f.parts == (Variable(name),) for f in formula.factors)
    if (
        formula.variable_uses[name].kind == "dates"
        and not is_factor
        and 0 < len(profile.levels or ()) < MAX_DESIGN_COLUMNS
    ):
        return build_label_profile(dict.fromkeys(profile.levels, 1.0), date=True)
    return profile


def _construct_validated(record_type: Any, fields: dict[str, Any]) -> Any:
    """Return `record_type(**fields)`, checked against its annotations. Older files omit some fields."""
    instance = record_type(**fields)
    for name, annotation in get_type_hints(record_type).items():
        allowed_types = get_args(annotation) if isinstance(annotation, UnionType) else [annotation]
        if not isinstance(
            getattr(instance, name),
            tuple(get_origin(allowed_type) or allowed_type for allowed_type in allowed_types),
        ):
            raise TypeError(f"{name} has the wrong type")
    return instance


def _read_array(archive: zipfile.ZipFile, name: str, shape: tuple[int, ...]) -> Array:
    """Check the header against `shape` before reading, as NumPy allocates the size that it declares."""
    with archive.open(f"{name}.npy") as member:
        np.lib.format.read_magic(member)
        header, file_size = (
            np.lib.format.read_array_header_1_0(member),
            archive.getinfo(member.name).file_size,
        )
        if (
            header != (shape, False, np.dtype("<f8"))
            or member.tell() + 8 * np.prod(shape, dtype=float) != file_size
        ):
            raise ValueError(f"{name}.npy has the wrong shape")
        member.seek(0)
        return np.lib.format.read_array(member, allow_pickle=False)
