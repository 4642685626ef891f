"""Converts vcrpy cassettes from Python: `python examples/convert_vcrpy.py [SOURCE DESTINATION]`.

Without arguments, it converts one that vcrpy recorded from Ollama, into a temporary folder.
"""

import sys
import tempfile
from pathlib import Path

import llmcassette

with tempfile.TemporaryDirectory() as scratch:
    source, destination = sys.argv[1:] or (Path(__file__).parent.parent / "cassettes" / "vcrpy", scratch)
    try:
        report = llmcassette.convert(source, destination)
    except llmcassette.CassetteError as error:
        sys.exit(str(error))
    for old, new in report.converted:
        print(f"{old} -> {new}")
        for recording in llmcassette.load(new):
            print(f"  {recording.request.endpoint}: {recording.text!r}")
    print(f"{report.recordings} recordings, {report.secrets} secrets removed")
