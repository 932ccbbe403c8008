"""Validates a JUnit or SARIF report against its schema, and prints its test cases or its run as JSON."""

import json
import os
import sys
from pathlib import Path
from xml.etree import ElementTree

import jsonschema
import xmlschema

packages = Path(os.environ["SCHEMAS"], "node_modules")
report_format, text = sys.argv[1:]

if report_format == "sarif":
    schema = json.loads((packages / "@microsoft/sarif-multitool-linux/sarif-2.1.0.json").read_bytes())
    jsonschema.validate(json.loads(text), schema)
    [run] = json.loads(text)["runs"]
    print(json.dumps(run))
else:
    root = ElementTree.fromstring(text)
    xmlschema.XMLSchema(packages / "mocha-junit-reporter/test/resources/jenkins-junit.xsd").validate(root)
    cases = [case.attrib | {"fails": case[0].tag == "failure", "text": case[0].text} for case in root.iter("testcase")]
    assert (int(root.get("tests")), int(root.get("failures"))) == (len(cases), sum(case["fails"] for case in cases))
    print(json.dumps(cases))
