"""The hashes of what each stage depends on, which tell whether its stored output is still valid.

Runs store these hashes. Any change in what is hashed makes every earlier run look stale.
"""

from dataclasses import dataclass
from typing import Any

from dxnv.pipeline.input_fingerprints import InputFingerprints, fingerprint_of
from dxnv.pipeline.sources import DATA, Sources
from dxnv.pipeline.spec import Spec


@dataclass(frozen=True)
class Fingerprints:
    """The fingerprints of a pipeline's stages.

    Settings that have their default value are left out, so that a later version can add keys and
    parameters and still resume the run.

    Attributes
    ----------
    parameters
        All the estimator's parameters as JSON values, including the run's seed.
    """

    spec: Spec
    sources: Sources
    parameters: dict[str, Any]
    inputs: InputFingerprints

    def imports(self) -> dict[str, str]:
        """Each import's fingerprint, by role. It depends on its own files and on `[data]`."""
        settings = self._data_settings()
        settings.pop("unlabeled", None)
        has_label_files = bool(self.spec.data.labels)
        paths = self.sources.paths
        return {
            role: fingerprint_of(
                settings, has_label_files, self.inputs[paths[role]], *self.sources.kept(role)
            )
            for role in self.sources.imported
        }

    def data(self) -> str:
        sources = self.sources
        has_label_files = bool(self.spec.data.labels)
        contents = {role: self.inputs.listed[path] for role, path in sources.paths.items()}
        contents_read = [contents.get(role) for role in sources.staged]  # None for a made set.
        kept = [name for role in sources.imported for name in sources.kept(role)]
        return fingerprint_of(self._data_settings(), has_label_files, contents_read, *kept)

    def fit(self) -> str:
        label_files = [self.inputs[path] for path in self.spec.data.labels]
        defaults = type(self.spec.model.learner())().get_params() if self.spec.model else {}
        changed = {key: value for key, value in self.parameters.items() if value != defaults[key]}
        features = self._settings("features")
        return fingerprint_of(self._data_settings(), label_files, features, changed)

    def after_fit(self, table: str) -> str:
        """The fingerprint of a stage that depends only on the fit and on its own `table`."""
        return fingerprint_of(self.fit(), self._settings(table))

    def suggest(self) -> str:
        rows = self.spec.predict.path and self.inputs[self.spec.predict.path]
        return fingerprint_of(self.fit(), rows, self._settings("suggest"))

    def _settings(self, table: str) -> dict[str, Any] | None:
        """A table's non-default keys, or None. Paths are replaced by their content's hash."""
        settings = getattr(self.spec, table).model_dump(exclude_defaults=True)
        for key in "path", "unlabeled":
            if key in settings:
                settings[key] = self.inputs[settings[key]]
        return settings or None

    def _data_settings(self) -> dict[str, Any]:
        """`[data]` as it is hashed. Label files are not imported, so only the fit hashes them."""
        settings = self._settings("data") or {}
        settings.pop("labels", None)
        if DATA in self.sources.imported:
            # Imported groups are a column that would otherwise be a feature.
            settings["groups"] = self.spec.groups
        return settings
