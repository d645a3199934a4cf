"""Fill a folder with models in MLflow's scikit-learn flavour."""

import sys
from pathlib import Path

import mlflow.sklearn
from mlflow.models import ModelSignature, infer_signature
from mlflow.types import ColSpec, Schema
from models import model_input, train

folder = Path(sys.argv[1])
models = train(folder, strength=30)
signatures = {
    "array": infer_signature(model_input("array")),
    "image": ModelSignature(Schema([ColSpec("binary", "image")])),
    "table": infer_signature(model_input("table")),
}
for name in [*models, "text-label"]:
    kind, _, label_only = name.partition("-")
    mlflow.sklearn.save_model(
        models[kind],
        folder / name,
        signature=signatures.get(kind),
        pyfunc_predict_fn="predict" if label_only else "predict_proba",
        serialization_format="cloudpickle",
        pip_requirements=[],
    )
