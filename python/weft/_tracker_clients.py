"""One run in MLflow or in W&B. Neither can take a step back, so each passes over the steps that it already has."""

import json
import os
import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

# A step and its numbers.
Row = tuple[int, dict[str, float]]


@dataclass
class Run:
    out: Path
    # Empty if it is not given.
    project: str
    name: str
    # What ties the folder to the tracker's run.
    link: Path

    def options(self) -> dict[str, Any]:
        return dict(json.loads((self.out / "run.json").read_bytes())["config"])

    def recall(self) -> dict[str, Any]:
        state = json.loads(self.link.read_bytes()) if self.link.exists() else {"version": 1}
        if state["version"] != 1:
            raise ValueError(f"{self.link} was written by a newer Weft")
        return dict(state)

    def remember(self, **state: object) -> None:
        draft = self.link.with_suffix(".draft")
        draft.write_text(json.dumps(self.recall() | state) + "\n")
        draft.replace(self.link)


class Client(Protocol):
    def log(self, rows: list[Row]) -> None: ...
    def end(self, outcome: str) -> None: ...


class Mlflow:
    def __init__(self, run: Run) -> None:
        import mlflow

        self.client = mlflow.MlflowClient()
        self.id = run.recall().get("id", "")
        known = None
        try:
            known = self.client.get_run(self.id) if self.id else None
        except mlflow.MlflowException as error:
            if error.error_code != "RESOURCE_DOES_NOT_EXIST":
                raise
        if known is None or known.info.lifecycle_stage != "active":
            known = self.client.create_run(self.experiment(run.project), run_name=run.name)
            self.id = known.info.run_id
            run.remember(id=self.id)
        self.client.update_run(self.id, "RUNNING")
        # A parameter cannot be changed, so those of the first attempt stand.
        options = {key: str(value)[:500] for key, value in run.options().items() if key not in known.data.params}
        self.client.log_batch(self.id, params=[mlflow.entities.Param(*option) for option in options.items()])
        # Of each metric, a run comes with the point of the highest step.
        self.last_steps = {point.key: point.step for point in known.data.to_proto().metrics}

    def experiment(self, project: str) -> str:
        name = project or os.environ.get("MLFLOW_EXPERIMENT_NAME")
        if not name and (named := os.environ.get("MLFLOW_EXPERIMENT_ID")):
            return named
        found = self.client.get_experiment_by_name(name or "weft")
        return str(found.experiment_id if found else self.client.create_experiment(name or "weft"))

    def log(self, rows: list[Row]) -> None:
        from mlflow.entities import Metric

        now_ms = int(time.time() * 1000)
        points = [
            Metric(key, value, now_ms, step)
            for step, numbers in rows
            for key, value in numbers.items()
            if step > self.last_steps.get(key, -1)
        ]
        if points:
            self.client.log_batch(self.id, metrics=points)

    def end(self, outcome: str) -> None:
        self.client.set_terminated(self.id, outcome)


class Wandb:
    def __init__(self, run: Run) -> None:
        import wandb

        self.run = run
        entity, _, project = run.project.rpartition("/")
        if "id" not in run.recall():
            run.remember(id=uuid.uuid4().hex[:16], step=-1)
        self.client = wandb.init(
            id=run.recall()["id"],
            resume="allow",
            entity=entity or None,
            project=project or os.environ.get("WANDB_PROJECT") or "weft",
            name=run.name,
            dir=os.environ.get("WANDB_DIR") or run.out,
            config=run.options(),
            # What it would gather by itself is about this process, and not about the run.
            settings=wandb.Settings(
                console="off", disable_git=True, x_disable_meta=True, x_disable_stats=True, x_disable_machine_info=True
            ),
        )
        # Offline there is no server to ask.
        self.last_step = run.recall()["step"] if self.client.offline else self.client.step - 1

    def log(self, rows: list[Row]) -> None:
        fresh = [(step, numbers) for step, numbers in rows if step > self.last_step]
        for step, numbers in fresh:
            self.client.log(numbers, step=step)
        if fresh:
            self.run.remember(step=fresh[-1][0])

    def end(self, outcome: str) -> None:
        self.client.finish(exit_code=int(outcome == "FAILED"))


CLIENTS: dict[str, Callable[[Run], Client]] = {"mlflow": Mlflow, "wandb": Wandb}

# Unless the user says otherwise: no telemetry, and no long retries within a client, since it is asked again anyway.
SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "1",
    "MLFLOW_HTTP_REQUEST_TIMEOUT": "20",
    "WANDB_ERROR_REPORTING": "false",
}
