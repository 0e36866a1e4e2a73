import io

import pandas as pd
import pytest

from rafa_jax._src.apps.cli.main import main
from rafa_jax._src.apps.server.messages import Batch, Turn
from rafa_jax._src.apps.server.service import Refusal, Service
from rafa_jax._src.apps.server.warming import rehearsals
from rafa_jax._src.data.tables.cells import plain
from tests.model.functions.pictures import ITEMS, LABELS, TABLE, VALUES, model

pytestmark = pytest.mark.slow

BY_NUMBER = {name: lambda rows, name=name: [VALUES[name][int(row["number"])] for row in rows] for name in VALUES}
ROW = {name: plain(values[1]) for name, values in VALUES.items()}


def test_the_server_takes_vectors_as_lists():
    service = Service(model(), model()._schema, {})
    for request in rehearsals(service):
        request()
    standing = service.advance(Turn())
    while (feature := standing.next_feature) is not None:
        standing = service.advance(Turn(case=standing.case, feature=feature, value=ROW[feature], explain=True))
    (row,) = service.predict(Batch(rows=[ROW | ROW["expert"]])).rows
    result = model().acquire(TABLE[1:2])
    assert (standing.prediction, standing.spent) == (row["prediction"], row["spent"])
    assert (standing.prediction, standing.spent) == (result.prediction[0], result.spent[0])
    with pytest.raises(Refusal, match="vector of 40 numbers, and got a vector of 2"):
        service.advance(Turn(known={"embedding": [1, 2]}))


def test_the_commands_take_functions_of_rows_and_typed_vectors(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"number": ITEMS, "kind": LABELS}).to_csv("rows.csv", index=False)
    flag = ["--features", f"{__name__}:BY_NUMBER"]
    assert main(["fit", "rows.csv", "--target", "kind", "--method", "random", *flag]) == 0
    assert main(["evaluate", "model", "rows.csv", *flag]) == 0
    capsys.readouterr()
    assert main(["predict", "model", "rows.csv", *flag]) == 0
    assert (pd.read_csv(io.StringIO(capsys.readouterr().out)).prediction == LABELS).mean() > 0.7
    assert main(["predict", "model", "rows.csv", "--features", "nowhere:nothing"]) == 2
    model().with_costs({"colour": 1}).save("colours")
    monkeypatch.setattr("sys.stdin", io.StringIO("[1, 2]\n[0, 0, 3]\n"))
    assert main(["ask", "colours"]) == 0
    shown = capsys.readouterr()
    assert "not a vector of 3 numbers" in shown.err + shown.out and "owl" in shown.out
