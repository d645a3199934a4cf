"""Fill a folder with models for MLServer's own scikit-learn runtime."""

import json
import sys
from pathlib import Path

import joblib
from models import train

folder = Path(sys.argv[1])
for kind, model in train(folder, strength=3).items():
    (folder / kind).mkdir()
    joblib.dump(model, folder / kind / "model.joblib")
    settings = {"name": kind, "implementation": "mlserver_sklearn.SKLearnModel"}
    (folder / kind / "model-settings.json").write_text(json.dumps(settings))
