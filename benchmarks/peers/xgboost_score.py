"""The same script with XGBoost's own predictor, on every core and with no DMatrix."""

import sys

import pandas as pd
import xgboost

booster, source, out, *inputs = sys.argv[1:]
frame = pd.read_parquet(source)
frame["risk"] = xgboost.Booster(model_file=booster).inplace_predict(frame[inputs].to_numpy("float32"))
frame.to_parquet(out)
