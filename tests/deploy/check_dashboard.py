"""The dashboard, against the schema of the Grafana release that compose.yaml pins."""

import json
import subprocess
from functools import cache

import jsonschema
import pytest

from tests.deploy.manifests import TOOLS, read_dashboard

NODE_MODULES = TOOLS / "grafana/node_modules"
TYPES_DIRECTORY = NODE_MODULES / "@grafana/schema/dist/types"


@cache
def generate_schema(module, type_name):
    """Grafana publishes its schema as TypeScript declarations. The result rejects unknown fields."""
    command = [NODE_MODULES / ".bin/ts-json-schema-generator", "--no-type-check", f"--type={type_name}"]
    return json.loads(subprocess.check_output([*command, f"--path={TYPES_DIRECTORY}/{module}.gen.d.ts"]))


def find_errors(value, module, type_name):
    validator = jsonschema.Draft7Validator(generate_schema(module, type_name))
    return [f"{error.json_path}: {error.message}" for error in validator.iter_errors(value)]


def find_dashboard_errors(dashboard):
    """The dashboard's schema leaves each panel's options and custom fields to the schema of its plugin."""
    errors = find_errors(dashboard, "raw/dashboard/x/types", "Dashboard")
    for panel in dashboard["panels"]:
        if "options" in panel:
            errors += find_errors(panel["options"], f"raw/composable/{panel['type']}/panelcfg/x/types", "Options")
        if panel["type"] == "timeseries":
            errors += find_errors(panel["fieldConfig"]["defaults"]["custom"], "common/common", "GraphFieldConfig")
    return errors


def test_dashboard_matches_the_schema():
    assert find_dashboard_errors(read_dashboard()) == []


@pytest.mark.parametrize("fields", [{"gridPosition": {}}, {"options": {"legend": True}}])
def test_invalid_panel_is_reported(fields):
    dashboard = read_dashboard()
    dashboard["panels"][-1] |= fields
    assert find_dashboard_errors(dashboard)
